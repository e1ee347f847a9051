import { expect, it } from 'vitest';
import { startProxy } from '../../support/index.js';
import { runProgram } from '../programs/run.js';

const COUNT = 300_000;

it.each([
  { kind: 'send', maxPending: 1_000_000 },
  { kind: 'batch', maxPending: 100_000 },
  // With middleware and an asynchronous schema, which makes it the heaviest call.
  { kind: 'request', maxPending: 1_000_000 },
  { kind: 'stream', maxPending: 1000 },
  { kind: 'transaction', maxPending: 1000 },
  { kind: 'emit', maxPending: 1000 },
])(
  'survives 300,000 calls at once in a heap of 512 MB: $kind, with maxPending $maxPending',
  async ({ kind, maxPending }) => {
    const dead = await startProxy();
    dead.refuse();
    const config = {
      connection: { url: dead.url, waitForBroker: false },
      publish: { timeout: '2s', maxPending },
      rpc: { timeout: '2s' },
      queues: { jobs: {} },
    };

    const program = runProgram(['burst', kind, String(COUNT)], config, ['--max-old-space-size=512']);

    const { code, output } = await program.ended;
    expect({ code, output }).toMatchObject({ code: 0 });
    const { notSent, refused } = JSON.parse(output);
    expect(notSent).toBe(COUNT);
    expect(refused).toBeGreaterThan(Math.max(COUNT - maxPending - 1, 0));
    expect(refused).toBeLessThan(COUNT);
  },
);
