import { RabbitConsumers, type QueueConfig, type RabbitContext } from 'nestjs-warren';
import type { OutboxModuleOptions } from 'nestjs-warren/outbox';
import type { PoolClient } from 'pg';
import { expect, it } from 'vitest';
import { deferred } from '../../../src/util/async.js';
import { unique } from '../../support/index.js';
import { range, usePostgres } from '../../support/postgres.js';

const { startOutbox } = usePostgres();

type Work = (tx: PoolClient, ctx: RabbitContext) => unknown;

/** Each message of `orders` and `audit` adds a row to `effects`, and then does `work`, all within `once`. */
async function startInbox(work?: Work, queue: QueueConfig = {}, outbox: Partial<OutboxModuleOptions> = {}) {
  const config = { queues: { orders: { retry: { delays: [10] }, ...queue }, audit: {}, events: {} } };
  const app = await startOutbox({ config, outbox });
  await app.select('CREATE TABLE effects (queue text, id text, attempt int)');
  const results: unknown[] = [];
  for (const key of ['orders', 'audit']) {
    await app.app.get(RabbitConsumers).subscribe(key, async (_, ctx) => {
      const result = await app.inbox.once(ctx, async (tx) => {
        await tx.query('INSERT INTO effects VALUES ($1, $2, $3)', [key, ctx.messageId, ctx.attempt]);
        await work?.(tx, ctx);
        return 'ran';
      });
      results.push(result);
    });
  }
  return {
    ...app,
    results,
    effects: () => app.select('SELECT * FROM effects ORDER BY 1, 2'),
    deliver: (messageId?: string, key = 'orders') => app.broker.send(unique(key), {}, { messageId }),
  };
}

it('takes effect once for each queue and id, and gives undefined for a duplicate', async () => {
  const { deliver, results, effects } = await startInbox(undefined, { concurrency: 1 });
  for (const id of ["a'; --", "a'; --", 'b']) await deliver(id);
  await expect.poll(() => results).toEqual(['ran', undefined, 'ran']);
  await deliver('b', 'audit');

  await expect.poll(effects).toMatchObject([
    { queue: 'audit', id: 'b' },
    { queue: 'orders', id: "a'; --" },
    { queue: 'orders', id: 'b' },
  ]);
});

it.each(['commits', 'throws'])(
  'lets one of five concurrent duplicates take effect when the first %s',
  async (end) => {
    const gate = deferred();
    let runs = 0;
    const { deliver, results, effects, select } = await startInbox(async () => {
      const isFirst = ++runs === 1;
      await gate.promise;
      if (isFirst && end === 'throws') throw new Error('The first fails');
    });
    await Promise.all(range(5).map(() => deliver('same')));
    await expect
      .poll(() => select("SELECT FROM pg_stat_activity WHERE wait_event = 'transactionid'"))
      .toHaveLength(4);
    gate.resolve();

    await expect.poll(() => results).toHaveLength(5);
    expect(results.filter(Boolean)).toEqual(['ran']);
    expect(await effects()).toHaveLength(1);
  },
);

it("rolls back a throw with the messages that it wrote, and commits the retry's", async () => {
  const app = await startInbox(async (tx, { attempt }) => {
    await app.outbox.send(tx, 'events', { attempt });
    if (attempt === 1) throw new Error('Not yet');
  });
  await app.deliver('a');

  expect((await app.broker.take(unique('events'))).json).toEqual({ attempt: 2 });
  expect(await app.effects()).toMatchObject([{ attempt: 2 }]);
  await expect.poll(app.rows).toEqual([]);
  expect(await app.broker.count(unique('events'))).toBe(0);
});

it.each<[string, Work]>([
  ['a statement failed and the work caught its error', (tx) => tx.query('SELECT 1 / 0').catch(() => {})],
  ['its connection was lost', (tx) => tx.query('SELECT pg_terminate_backend(pg_backend_pid())')],
])('retries when %s', async (_, fault) => {
  const { deliver, effects } = await startInbox((tx, ctx) => ctx.attempt === 1 && fault(tx, ctx));
  await deliver('a');
  await expect.poll(effects).toMatchObject([{ attempt: 2 }]);
});

it("rolls back at the queue's timeout, so that work that hangs does not block its retry", async () => {
  const hang: Work = (_, { attempt }) => attempt === 1 && new Promise(() => {});
  const { deliver, effects } = await startInbox(hang, { timeout: '1s', retry: { delays: [10, 10, 10] } });
  await deliver('a');
  await expect.poll(effects).toHaveLength(1);
  expect((await effects())[0].attempt).toBeGreaterThan(1);
});

it.each([
  [undefined, 'has no messageId'],
  ['', 'has no messageId'],
  ['a\0', 'is not text'],
  ['a\uFFFD', 'is not text'],
])('parks a message whose id is %j at once, with that reason', async (id, cause) => {
  const { deliver, broker, effects } = await startInbox();
  await deliver(id);
  expect((await broker.take(unique('orders.dlq'))).headers).toMatchObject({
    'x-warren-reason': 'no-message-id',
    'x-warren-attempts': 1,
    'x-exception-message': expect.stringContaining(cause),
  });
  expect(await effects()).toEqual([]);
});

it('takes each context of a batch, and refuses what is no context without borrowing a connection', async () => {
  const { app, inbox, rabbit, pool, close } = await startOutbox();
  const handled = deferred<PromiseSettledResult<unknown>[]>();
  const once = (ctx: unknown) => inbox.once(ctx as RabbitContext, () => 'ran');
  await app.get(RabbitConsumers).subscribe(
    'orders',
    async (payloads: unknown[], contexts: RabbitContext[]) => {
      const wrong = [contexts, payloads[0], undefined];
      const calls = [...contexts.map(once), ...wrong.map(once), inbox.record(pool, contexts as never)];
      handled.resolve(await Promise.allSettled(calls));
    },
    { batch: { size: 2, wait: '1m' } },
  );
  for (const messageId of ['a', 'b']) await rabbit.send('orders', { messageId });

  const refusal = { reason: { code: 'INVALID_MESSAGE', message: expect.stringContaining('RabbitContext') } };
  expect(await handled.promise).toMatchObject([
    { value: 'ran' },
    { value: 'ran' },
    ...range(4).map(() => refusal),
  ]);
  await close();
  expect(pool.idleCount).toBe(pool.totalCount);
});

it('forgets the ids that are past their retention, however many, and no others', async () => {
  const { deliver, select, results } = await startInbox(undefined, {}, { retention: '1h' });
  await select(
    `INSERT INTO warren_inbox (queue, message_id, handled_at)
     SELECT $1, 'old ' || n, now() - interval '61 minutes' FROM generate_series(1, 2500) n
     UNION ALL SELECT $1, 'recent', now() - interval '50 minutes'`,
    [unique('orders')],
  );
  await startOutbox({ config: {}, outbox: { retention: '1h' } });
  await expect.poll(() => select('SELECT message_id FROM warren_inbox')).toEqual([{ message_id: 'recent' }]);

  await deliver('recent');
  await expect.poll(() => results).toEqual([undefined]);
  await deliver('old 1');
  await expect.poll(() => results).toEqual([undefined, 'ran']);
});

it('goes on forgetting while it runs', async () => {
  const { deliver, select, results } = await startInbox(undefined, {}, { retention: '100ms' });
  await deliver('a');
  await expect.poll(() => results).toEqual(['ran']);
  await expect.poll(() => select('SELECT FROM warren_inbox')).toEqual([]);
});
