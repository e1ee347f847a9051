import type { RabbitConfig, RabbitContext } from 'nestjs-warren';
import { MemoryBroker } from 'nestjs-warren/testing';
import { expect, it } from 'vitest';
import { appOn, stopwatch } from '../../support/memory-app.js';

const DAY = 86_400_000;

async function worker(config: RabbitConfig, work: (ctx: RabbitContext) => unknown = () => {}) {
  const broker = new MemoryBroker();
  const app = await appOn(broker, config);
  const elapsed = stopwatch(broker);
  const runs: RabbitContext[] = [];
  const times: number[] = [];
  await app.consumers.subscribe('q', (_, ctx) => {
    runs.push(ctx);
    times.push(elapsed());
    return work(ctx);
  });
  return { ...app, broker, runs, times };
}

it.each([
  ['1s', [1000, 2000, 2000, 30 * DAY]],
  ['250ms', [250, 1250, 2000, 30 * DAY]],
  ['1m', [60_000, 60_000, 60_000, 30 * DAY]],
] as const)('rounds delays up to a precision of %s', async (precision, expected) => {
  const { broker, rabbit, times } = await worker({ delays: { precision }, queues: { q: {} } });

  for (const delay of [1, 1001, 2000]) await rabbit.send('q', 0, { delay });
  await rabbit.send('q', 0, { deliverAt: broker.now() + 30 * DAY - 1, priority: 9 });
  await broker.advance('365d');

  expect(times).toEqual(expected);
  expect(broker.published().map(({ delay }) => delay)).toEqual(expected);
});

it('rounds retries up after their jitter, and leaves a retry delay of 0', async () => {
  const retry = { delays: [0, 500, 1], jitter: 0.5 };
  const { broker, rabbit, times } = await worker(
    { delays: { precision: '1s' }, queues: { q: { retry } } },
    (ctx) => {
      if (ctx.attempt < 3) throw new Error('Not yet');
      if (ctx.attempt === 3) ctx.retry(2500);
    },
  );

  await rabbit.send('q', 0);
  await broker.advance('1m');

  expect(times).toEqual([0, 0, 1000, 4000]);
});

const limited: RabbitConfig = {
  exchanges: { events: {} },
  queues: {
    q: {
      maxLength: 10,
      overflow: 'reject-publish',
      retry: { delays: [5] },
      bindings: [{ exchange: 'events', routingKey: 'a' }],
    },
  },
};

it('relays a message on time and once, with its address, also for a retry', async () => {
  const { broker, rabbit, times, runs } = await worker(limited, ({ attempt }) => {
    if (attempt === 1) throw new Error('Not yet');
  });

  const { messageId } = await rabbit.publish('events', 'a', 1, { delay: 100, headers: { own: 1 } });
  await broker.advance('1m');

  expect(times).toEqual([100, 105]);
  const asPublished = { messageId, exchange: 'events', routingKey: 'a', headers: { own: 1 } };
  expect(runs).toMatchObject([asPublished, asPublished]);
  expect(broker.published()).toHaveLength(1);
});

it('keeps an unmatched message of an earlier process, and delivers one that was bound in time', async () => {
  const broker = new MemoryBroker();
  const earlier = await appOn(broker, { exchanges: { events: {} } });
  for (const key of ['a', 'never bound']) await earlier.rabbit.publish('events', key, key, { delay: '1h' });
  await earlier.close();

  const { admin } = await appOn(broker, limited);
  await broker.advance('1h');

  expect(await admin.inspect('q')).toMatchObject({ messages: 1 });
  expect(await admin.inspect('warren.delay.v1.unroutable')).toMatchObject({ messages: 1 });
});
