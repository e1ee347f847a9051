import { gzipSync } from 'node:zlib';
import { expect, it } from 'vitest';
import { observe, unique } from '../support/index.js';
import { runProgram } from './programs/run.js';
import { watchApp } from './scene.js';

/** Just under 16 MiB, of which V8 makes some 350 MB. */
const emptyObjects = Buffer.from(`[${'{},'.repeat(5_592_000)}{}]`);
const packed = gzipSync(emptyObjects);

it.each([
  { style: 'plain', queues: ['jobs', 'other'] },
  { style: 'ordered', queues: ['jobs', 'jobs'] },
  { style: 'batched', queues: ['jobs', 'jobs'] },
])('handles two gzipped bodies that each fill most of the heap: $style', async ({ style, queues }) => {
  const config = { queues: { jobs: {}, other: {} } };
  const { consumers } = await watchApp(config);
  for (const queue of ['jobs', 'other']) await (await consumers.subscribe(queue, () => {})).unsubscribe();
  const broker = await observe();
  for (const [index, queue] of queues.entries())
    await broker.send(unique(queue), packed, { contentEncoding: 'gzip', messageId: String(index) });

  const { code, output } = await runProgram(['large-payloads', '2', style], config, [
    '--max-old-space-size=512',
  ]).ended;

  expect({ code, output }).toMatchObject({ code: 0 });
  expect(JSON.parse(output).toSorted()).toEqual(['0', '1']);
});
