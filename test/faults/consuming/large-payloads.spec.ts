import { gzipSync } from 'node:zlib';
import { expect, it } from 'vitest';
import { observe, unique } from '../../support/index.js';
import { runProgram } from '../programs/run.js';
import { watchApp } from '../../support/watch-app.js';

/** Each object is 3 bytes of JSON, and about 64 of heap. The first case is just under `limits.messageBytes`. */
it.each([
  { style: 'plain', queues: ['jobs', 'other'], objects: 5_592_000, heap: 512 },
  { style: 'ordered', queues: ['jobs', 'jobs'], objects: 1_200_000, heap: 128 },
  { style: 'batched', queues: ['jobs', 'jobs'], objects: 1_200_000, heap: 128 },
])('handles two gzipped bodies that each fill most of the heap: $style', async (testCase) => {
  const { style, queues, objects, heap } = testCase;
  // Parsing blocks the event loop, on a slow machine for longer than the defaults allow.
  const connection = { connectTimeout: '3m', heartbeat: '3m' } as const;
  const config = { connection, queues: { jobs: {}, other: {} } };
  const { consumers } = await watchApp(config);
  for (const queue of ['jobs', 'other']) await (await consumers.subscribe(queue, () => {})).unsubscribe();
  const broker = await observe();
  const packed = gzipSync(`[${'{},'.repeat(objects)}{}]`);
  for (const [index, queue] of queues.entries())
    await broker.send(unique(queue), packed, { contentEncoding: 'gzip', messageId: String(index) });

  const flags = [`--max-old-space-size=${heap}`];
  const { code, output } = await runProgram(['large-payloads', '2', style], config, flags).ended;

  expect([code, output.trim()]).toEqual([0, expect.toBeOneOf(['["0","1"]', '["1","0"]'])]);
});
