import { expect, it } from 'vitest';
import { migrate, oldQueue } from './queue-to-migrate.js';

const COUNT = 100_000;

// Bodies are stored outside the V8 heap, but headers inside it. Together, these headers exceed the heap limit.
const headers = { padding: 'x'.repeat(50_000_000 / COUNT) };
const smallHeap = { NODE_OPTIONS: '--max-old-space-size=40' };

it(`replays and then migrates ${COUNT} messages in a heap of 40 MiB`, { timeout: 600_000 }, async () => {
  const { startWarren, broker, fill, drain } = await oldQueue({ messageTtl: '1d' });
  await (await broker.channel()).assertQueue('orders.dlq');
  await fill('orders.dlq', COUNT, () => ({ headers }));

  expect(await startWarren(['dlq', 'replay', 'orders'], smallHeap).ended).toMatchObject({
    code: 0,
    stdout: `Replayed ${COUNT} messages to "orders".\n`,
  });
  expect(await startWarren(migrate, smallHeap).ended).toMatchObject({
    code: 0,
    stdout: `migrated queue "orders", and moved ${COUNT} messages\n`,
  });

  const numbers = await drain('orders');
  expect(numbers).toHaveLength(COUNT);
  expect(numbers.findIndex((number, index) => number !== index)).toBe(-1);
  expect(await broker.count('orders.dlq')).toBe(0);
});
