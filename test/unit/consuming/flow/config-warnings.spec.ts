import { expect, it } from 'vitest';
import type { QueueConfig, SubscribeOptions } from '../../../../src/index.js';
import { fakeConsumer } from '../fake-consumer.js';

const orderBy = () => 'key';
const batch = { size: 10, wait: 100 };
const slowRate = { max: 1, per: '2m' } as const;
const slowBreaker = { failures: 3, within: '1m', pause: '2m' } as const;

type Case = [queue: QueueConfig, options: SubscribeOptions, text: RegExp];

it.each<Case>([
  [{ rateLimit: slowRate }, {}, /rateLimit, Jobs.run can hold a message for 40m.* after 30m.*Lower prefetch/],
  [{ breaker: slowBreaker }, {}, /With breaker.* 40m.*Lower prefetch or breaker.pause/],
  [{ breaker: slowBreaker }, { batch }, /With breaker.* 40m/],
  [{ retry: { delays: ['10m', '25m'] } }, { orderBy }, /in place.* 35m.*Shorten the retry delays/],
  [{ type: 'stream', retry: { delays: ['1h'] } }, {}, /in place.* 1h/],
  [{}, { batch: { size: 2, wait: '1h' } }, /Lower batch.wait/],
  [{ prefetch: 500 }, { orderBy, batch: { size: 100, wait: '5s' } }, /With batch.* 42m/],
  [{ timeout: '2h' }, {}, /Lower timeout, or raise the broker's consumer_timeout/],
  [{ arguments: { 'x-consumer-timeout': 600_000 } }, {}, /for 15m.* after 10m/],
  [
    { rateLimit: { max: 2, per: '1s' }, breaker: { failures: 5, within: '1s', pause: '1s' } },
    {},
    /needs 5 failures within 1s.* only 2 .*Lower breaker.failures/,
  ],
])('warns of %j with %j', async (queue, options, text) => {
  const { consume, warnings } = fakeConsumer(queue);

  await consume(() => {}, options);

  expect(warnings()).toEqual([expect.stringMatching(text)]);
});

it.each<[QueueConfig, SubscribeOptions]>([
  [{}, { orderBy, batch }],
  [{ rateLimit: slowRate, prefetch: 5 }, {}],
  [{ rateLimit: slowRate }, { batch }],
  [{ retry: { delays: ['1h'] } }, {}],
  [{ timeout: '2h', arguments: { 'x-consumer-timeout': 10_800_000 } }, {}],
  [{ timeout: '2h', ack: 'none' }, {}],
])('gives no warning for %j with %j', async (queue, options) => {
  const { consume, warnings } = fakeConsumer(queue);

  await consume(() => {}, options);

  expect(warnings()).toEqual([]);
});

it.each<Case>([
  [{ prefetch: 5 }, { batch }, /a batch of 10 can never fill. Raise the queue's prefetch \(5\)/],
  [{}, { batch: { size: 0, wait: 1 } }, /batch.size must be a whole number from 1/],
  [{}, { batch: { size: 2, wait: 'soon' as never } }, /batch.wait must be/],
  [{ type: 'stream' }, { batch }, /To use batch, set orderBy/],
  [{ ack: 'none' }, { orderBy }, /ack: none, which rules out ack, orderBy and batch/],
  [{}, { orderBy: 'id' as never }, /orderBy must be a function/],
])('refuses %j with %j', async (queue, options, text) => {
  await expect(fakeConsumer(queue).consume(() => {}, options)).rejects.toMatchObject({
    code: 'INVALID_CONFIG',
    message: expect.stringMatching(new RegExp(`^Jobs.run on queue "jobs": .*${text.source}`)),
  });
});
