import type { Program } from './program.js';

/** Shrunk programs that once violated an invariant. Each key states the expected behaviour. */
export const regressions: Record<string, Program> = {
  'a message that is rejected after a restart is dead-lettered with its own key': {
    queues: [{ deadLetter: 'without key' }],
    steps: [
      { do: 'publish', first: ['hang'], always: 'reject' },
      { do: 'wait', time: 50 },
      { do: 'restart' },
    ],
  },
  'a message that is rejected after a replay is dead-lettered with its own key': {
    queues: [{ deadLetter: 'without key' }],
    steps: [
      { do: 'publish', first: ['throw', 'reject'] },
      { do: 'wait', time: 50 },
      { do: 'replay', queue: 0 },
    ],
  },
  'a message that is requeued forever lets the next one through': {
    queues: [{ prefetch: 1 }],
    steps: [{ do: 'publish', always: 'requeue' }, { do: 'publish' }],
  },
  'a key that is requeued forever does not hide that another waits for a hung handler': {
    queues: [{ ordered: true }],
    steps: [
      { do: 'publish', always: 'requeue' },
      { do: 'publish', count: 2, key: 'b', first: ['hang'] },
    ],
  },
  'a probe that always fails does not hold up its key unnoticed': {
    queues: [{ breaker: { failures: 1 }, ordered: true }],
    steps: [{ do: 'publish', count: 3, key: 'a', always: 'throw' }],
  },
  'probes that always fail in turn do not fill the prefetch permanently': {
    queues: [{ prefetch: 2, breaker: { failures: 1 }, ordered: true }],
    steps: [{ do: 'publish', count: 3, always: 'timeout' }, { do: 'publish' }],
  },
  'probes that always fail in turn hold up only their own keys': {
    queues: [{ breaker: { failures: 2 }, ordered: true }],
    steps: [
      { do: 'publish', count: 3, key: 'a', always: 'throw' },
      { do: 'publish', count: 3, key: 'b', always: 'throw' },
      { do: 'publish', key: 'b' },
      { do: 'publish', key: 'c' },
    ],
  },
  'a handler that never returns is reported while other keys fail as probes in turn': {
    queues: [{ breaker: { failures: 1 }, ordered: true }],
    steps: [
      { do: 'publish', first: ['hang'] },
      { do: 'publish', count: 3, always: 'throw' },
    ],
  },
  'a partial batch does not keep a paused consumer waiting for a handler that never returns': {
    queues: [{ concurrency: 1, batch: 2 }],
    twoInstances: true,
    steps: [
      { do: 'publish', first: ['hang'] },
      { do: 'wait', time: 50 },
      { do: 'publish' },
      { do: 'publish' },
      { do: 'publish' },
      { do: 'pause', queue: 0 },
    ],
  },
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
