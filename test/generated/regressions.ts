import type { Program } from './program.js';

/** Shrunk programs that once broke a law, by what must hold. */
export const regressions: Record<string, Program> = {
  'a consumer with a handler that never returns starts again after a pause': {
    queues: [{}],
    steps: [{ do: 'publish', first: ['hang'] }, { do: 'pause', queue: 0 }, { do: 'publish' }],
  },
  'the messages of a batch that never returns run again': {
    queues: [{ batch: 2 }],
    steps: [{ do: 'publish', count: 2, first: ['hang'] }],
  },
  'an auto-delete queue keeps its messages through a drain': {
    queues: [{ autoDelete: true }],
    steps: [{ do: 'publish', count: 2, first: ['requeue'] }, { do: 'drain' }],
  },
};
