import { expect, it } from 'vitest';
import type { RabbitContext } from '../../../../src/index.js';
import { fakeConsumer } from '../fake-consumer.js';

it('counts from the start of the handler, and not from the arrival', async () => {
  const { consume, send, advance, wait, parked, queue } = fakeConsumer({
    timeout: 1000,
    concurrency: 1,
    retry: false,
  });
  await consume(wait);

  send(999, 999, 1001);
  await advance(10_000);

  expect(parked.map(({ content }) => String(content))).toEqual(['1001']);
  expect(queue.unacked).toBe(0);
});

it.each([
  ['slot', { concurrency: 1 }, {}],
  ['order key', {}, { orderBy: () => 'key' }],
])('aborts on time, but leaves the handler its %s until it ends', async (_, queue, options) => {
  const { consume, send, advance, wait, now } = fakeConsumer({ timeout: 1000, retry: false, ...queue });
  const seen: string[] = [];
  await consume(async (duration: number, { signal }: RabbitContext) => {
    seen.push(`start at ${now()}`);
    signal.addEventListener('abort', () => seen.push(`abort at ${now()}`));
    await wait(duration);
  }, options);

  send(3000, 1);
  await advance(10_000);

  expect(seen).toEqual(['start at 0', 'abort at 1000', 'start at 3000']);
});

it('warns of a manual delivery 30 s after its handler returned, and parks it at the timeout', async () => {
  const { consume, send, advance, wait, warnings, parked } = fakeConsumer({ ack: 'manual', timeout: '1m' });
  await consume(() => wait(5000));
  send('job');

  await advance(34_999);
  expect(warnings()).toEqual([]);
  await advance(1);
  expect(warnings()).toEqual([expect.stringContaining('Jobs.run returned 30 s ago without settling')]);
  await advance(24_999);
  expect(parked).toEqual([]);
  await advance(1);
  expect(parked).toMatchObject([{ properties: { headers: { 'x-warren-reason': 'unsettled' } } }]);
});
