import { AsyncLocalStorage } from 'node:async_hooks';
import { join } from 'node:path';
import { Inject, Injectable, Scope, UseGuards, UseInterceptors } from '@nestjs/common';
import { defineMessage, RabbitConsumers, RabbitModule } from 'nestjs-warren';
import { openTelemetry } from 'nestjs-warren/otel';
import { OutboxModule, outboxSql } from 'nestjs-warren/outbox';
import {
  AfterEnd,
  On,
  OnTimeout,
  RabbitSaga,
  type SagaContext,
  SagaModule,
  sagaSql,
  Sagas,
  StartedBy,
} from 'nestjs-warren/sagas';
import { escapeIdentifier } from 'pg';
import { describe, expect, it } from 'vitest';
import { z } from 'zod';
import { deferred } from '../../../src/util/async.js';
import { bootApp, testPrefix, unique } from '../../support/index.js';
import { startSdk } from '../../support/otel-sdk.js';
import { range, usePostgres } from '../../support/postgres.js';
import { managed, testVhost } from '../../support/test-vhost.js';
import { LIBRARIES } from '../outbox/libraries.js';
import {
  Added,
  byId,
  Done,
  Paid,
  Placed,
  sagaConfig,
  sagaStarter,
  scriptedSaga,
  State,
} from './scripted-saga.js';

const postgres = usePostgres();
const { openPool, server } = postgres;
const start = sagaStarter(postgres);

const retries = (count: number, delay = 50) => ({ retry: { delays: Array<number>(count).fill(delay) } });
const WAITING_FOR_LOCK = 'SELECT virtualtransaction AS id FROM pg_locks WHERE NOT granted';

/** Resolves when `count` transactions have waited for a lock, to the most that waited at once. */
async function lockWaits(select: (sql: string) => Promise<any[]>, count: number) {
  const seen = new Set<string>();
  let most = 0;
  const look = async () => {
    const waiting = await select(WAITING_FOR_LOCK);
    for (const { id } of waiting) seen.add(id);
    most = Math.max(most, waiting.length);
    return seen.size;
  };
  await expect.poll(look).toBeGreaterThanOrEqual(count);
  return most;
}

describe('a step is one transaction', () => {
  it('undoes everything after a throw, commits it all on the retry, and skips a duplicate', async () => {
    const saga = scriptedSaga({
      async placed(saga) {
        const n = (saga.state.n = saga.message.attempt);
        await saga.tx.query('INSERT INTO writes VALUES ($1)', [n]);
        saga.publish(Done, saga.state);
        saga.state.n += 10;
        saga.setTimeout(n === 1 ? 'remind' : 'unpaid', '1h');
        if (n === 1) throw new Error('The first attempt fails');
      },
    });
    const { send, reaches, select, broker, outbox, get } = await start(saga, {
      queue: { ...retries(1), concurrency: 1 },
    });
    await select('CREATE TABLE writes (n int)');
    await send(Placed, {}, { messageId: 'a' });
    await reaches({ state: { n: 12 }, timeouts: [{ name: 'unpaid' }] });
    for (const messageId of ['b', 'b', 'c']) await send(Added, {}, { messageId });
    await expect
      .poll(async () => (await get())!.history.map((step) => step.messageId))
      .toEqual(['a', 'b', 'c']);

    expect((await get())!.state).toEqual({ n: 14 });
    expect(await select('SELECT n FROM writes')).toEqual([{ n: 2 }]);
    expect((await broker.take(unique('done'))).json).toEqual({ n: 2 });
    expect(await broker.count(unique('done'))).toBe(0);
    expect(await outbox.scheduled()).toMatchObject([{ scheduleId: 'saga:orders:unpaid:1' }]);
  });

  it('does not acknowledge a message whose commit fails, or whose outgoing message is invalid', async () => {
    const { send, select, parked, get } = await start(
      scriptedSaga({
        placed: (saga, { bad }) =>
          bad ? saga.publish(Done, { n: bad }) : saga.tx.query('INSERT INTO writes VALUES (1), (1)'),
      }),
    );
    await select('CREATE TABLE writes (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)');
    await send(Placed);
    expect(await parked()).toContain('duplicate key');
    await send(Placed, { bad: 'text' });
    expect(await parked()).toContain('does not match its contract');
    expect([await get(), await select('SELECT FROM warren_inbox')]).toEqual([undefined, []]);
  });
});

describe('the steps of one key run one at a time', () => {
  it.each(['read\\ committed', 'repeatable\\ read'])(
    'over two instances, at %s, with no retry',
    async (level) => {
      let [running, overlaps, starts] = [0, 0, 0];
      const alone = async (saga: SagaContext) => {
        if (++running > 1) overlaps++;
        await saga.tx.query('SELECT pg_sleep(0.005)');
        running--;
      };
      const saga = scriptedSaga({
        placed: (saga) => alone(saga).then(() => starts++),
        added: (saga) => alone(saga).then(() => saga.state.n++),
      });
      const options = `-c search_path=${escapeIdentifier(testPrefix())} -c default_transaction_isolation=${level}`;
      const instance = () => start(saga, { outbox: { pool: openPool({ options }) } });
      const [{ send, reaches }] = [await instance(), await instance()];
      await Promise.all(range(10).map(() => send(Placed)));
      await reaches({ steps: 10 });
      await Promise.all(range(100).map(() => send(Added)));
      await reaches({ state: { n: 100 } });
      expect({ overlaps, starts }).toEqual({ overlaps: 0, starts: 1 });
    },
  );

  it('uses no attempt while messages wait for longer than the timeout', async () => {
    const attempts: number[] = [];
    const saga = scriptedSaga({ added: (saga) => attempts.push(saga.message.attempt) });
    const { send, reaches, pool, select, eventsOf } = await start(saga, { queue: { timeout: '1s' } });
    await send(Placed);
    await reaches({ steps: 1 });
    const holder = await pool.connect();
    await holder.query('BEGIN; SELECT FROM warren_outbox_sagas FOR UPDATE');
    await Promise.all(range(15).map(() => send(Added)));
    await send(Placed, { id: 'other' });
    await reaches({ steps: 1 }, 'other');
    await lockWaits(select, 3);
    await holder.query('COMMIT').finally(() => holder.release());
    await reaches({ steps: 16 });
    expect(new Set(attempts)).toEqual(new Set([1]));
    expect(eventsOf('message.parked')).toEqual([]);
  });

  it.each([
    ['no time limit', {}],
    ['time limits', { statement_timeout: 500, connectionTimeoutMillis: 300 }],
  ])('leaves a pool with %s to the relay and other sagas while many are locked', async (_, limits) => {
    const show = "SELECT current_setting('lock_timeout') AS limit";
    const saga = scriptedSaga({
      placed: (saga) => saga.key === 'other' && saga.publish(Done, { n: 1 }),
      paid: async (saga) => saga.end((await saga.tx.query(show)).rows[0].limit),
    });
    const options = `-c search_path=${escapeIdentifier(testPrefix())} -c lock_timeout=7s`;
    const [small, holders] = [openPool({ options, max: 3, idleTimeoutMillis: 0 }), openPool({ options })];
    await Promise.all(range(3).map(() => small.query('SELECT')));
    const { send, reaches, broker, eventsOf } = await start(saga, { outbox: { pool: small } });
    const ids = ['a', 'b', 'c', 'd'];
    for (const id of ids) await send(Placed, { id }).then(() => reaches({ steps: 1 }, id));
    const holder = await holders.connect();
    await holder.query('BEGIN; SELECT FROM warren_outbox_sagas FOR UPDATE');
    try {
      // The limits apply only while the sagas are locked, so that they cannot fail anything else on a slow machine.
      const { statement_timeout = 0, connectionTimeoutMillis = 0 } = limits as Record<string, number>;
      const limit = (client: any) =>
        client.query(`SET statement_timeout = ${statement_timeout}`).catch(() => {});
      small.on('acquire', limit).options.connectionTimeoutMillis = connectionTimeoutMillis;
      for (const id of ids) await send(Paid, { id });
      await lockWaits(async (sql) => (await holders.query(sql)).rows, 3);
      small.off('acquire', limit).options.connectionTimeoutMillis = 0;
      small.on('acquire', (client) => void client.query('SET statement_timeout = 0').catch(() => {}));
      await send(Placed, { id: 'other' });
      expect((await broker.take(unique('done'))).json).toEqual({ n: 1 });
    } finally {
      await holder.query('COMMIT').finally(() => holder.release());
    }
    for (const id of ids) await reaches({ outcome: '7s' }, id);
    expect(eventsOf('message.parked')).toEqual([]);
  });

  it('has PostgreSQL free the lock of an instance that is silent for longer than the timeout', async () => {
    const show = "SELECT current_setting('idle_in_transaction_session_timeout') AS limit";
    const saga = scriptedSaga({
      placed: async (saga) => saga.end((await saga.tx.query(show)).rows[0].limit),
    });
    const { send, reaches, select } = await start(saga, { queue: { timeout: '30s' } });
    await send(Placed);
    await reaches({ outcome: '32s' });
    expect(await select(show)).toEqual([{ limit: '0' }]);
  });
});

it('parks a message without a usable key as invalid, and keeps any other key as text', async () => {
  const saga = scriptedSaga({ placed: (saga) => saga.setTimeout('unpaid', 0) });
  const { send, rabbit, parked, reaches, sagas } = await start(saga, { queue: retries(3) });
  for (const id of [undefined, null, 7, '', {}, 'a\0b', '\ud800', 'é'.repeat(251)]) {
    await send(Placed, { id });
    expect(await parked()).toMatch(/^invalid after 1: .*key function of placed must return a string/);
  }
  await rabbit.publish(Placed, null);
  expect(await parked()).toMatch(/^invalid after 1: .*key function of placed threw/);
  for (const id of [`'; -- \\ % $1 ? "😀"`, 'é'.repeat(250)]) {
    await send(Placed, { id });
    await reaches({ key: id, outcome: 'expired' }, id);
    expect(await sagas.list({ keyPrefix: id.slice(0, 9) })).toMatchObject([{ key: id }]);
  }
});

describe('a message that comes before the start', () => {
  it('lets the start pass, even with one consumer slot and a circuit breaker', async () => {
    const breaker = { failures: 1, within: '1m', pause: '10m' };
    const queue = { ...retries(200), prefetch: 1, breaker };
    const { send, reaches, eventsOf } = await start(scriptedSaga(), { queue });
    await send(Paid);
    await expect.poll(() => eventsOf('message.retried').length).toBeGreaterThan(1);
    await send(Placed);
    await reaches({ outcome: 'paid' });
    expect(eventsOf('breaker.opened')).toEqual([]);
  });

  it('lets the start pass in a partitioned queue too, where other messages are retried in place', async () => {
    const saga = scriptedSaga({ paid: (saga) => saga.setTimeout('unpaid', 0) });
    const queue = { ...retries(200), type: 'quorum', partitions: 2 };
    const { send, reaches, eventsOf } = await start(saga, { queue });
    const id = 'k'.repeat(500);
    await send(Paid, { id }, { partitionKey: 'a' });
    await expect.poll(() => eventsOf('message.retried')).not.toEqual([]);
    await send(Placed, { id }, { partitionKey: 'a' });
    await reaches({ outcome: 'expired' }, id);
  });

  it('is parked as saga-not-found in the end, and can be replayed after the start', async () => {
    const { send, reaches, eventsOf, admin, get } = await start(scriptedSaga(), { queue: retries(2) });
    await send(Paid);
    await expect
      .poll(() => eventsOf('message.parked'))
      .toMatchObject([{ reason: 'saga-not-found', attempts: 3 }]);
    expect(await get()).toBeUndefined();
    await send(Placed);
    await reaches({ steps: 1 });
    await admin.deadLetters('orders').replay();
    await reaches({ outcome: 'paid' });
  });
});

describe('a second start', () => {
  it('is acknowledged and reported', async () => {
    const { send, reaches, eventsOf, logs } = await start(scriptedSaga(), { queue: { concurrency: 1 } });
    for (const contract of [Placed, Added]) await send(contract);
    const { messageId } = await send(Placed);
    await reaches({
      state: { n: 1 },
      history: [{ kind: 'start' }, { kind: 'message' }, { kind: 'ignored' }],
    });
    await expect
      .poll(() => eventsOf('saga.ignored'))
      .toMatchObject([{ queue: 'orders', key: '1', messageId, reason: 'already-started' }]);
    expect(JSON.stringify(logs)).toContain('has already started');
  });

  it("runs the contract's @On, also if that contract is sent straight to the queue, as timeouts are", async () => {
    const Count = defineMessage<any>({ exchange: '', routingKey: 'orders' });
    @RabbitSaga('orders', { state: State })
    class Counter {
      @StartedBy(Count, byId)
      @On(Count, byId)
      count(_: unknown, saga: SagaContext<any>) {
        saga.state = { n: (saga.state?.n ?? 0) + 1 };
        if (saga.state.n === 3) saga.setTimeout('stop', 0);
      }

      @OnTimeout('stop')
      stop(saga: SagaContext) {
        saga.end();
      }
    }
    const { send, reaches } = await start(Counter);
    await Promise.all(range(3).map(() => send(Count)));
    await reaches({ state: { n: 3 }, outcome: 'ended' });
  });
});

describe('an ended saga', () => {
  it('gives a late message to @AfterEnd, and reports any other', async () => {
    const saga = scriptedSaga({ paidLate: (saga) => saga.publish('shop', 'done', saga.outcome) });
    const { send, reaches, eventsOf, broker } = await start(saga, { queue: { concurrency: 1 } });
    for (const contract of [Placed, Paid, Paid, Added, Placed]) await send(contract);
    const kinds = ['start', 'message', 'after-end', 'ignored', 'ignored'];
    await reaches({ outcome: 'paid', state: { n: 0 }, history: kinds.map((kind) => ({ kind })) });
    expect((await broker.take(unique('done'))).json).toBe('paid');
    await expect
      .poll(() => eventsOf('saga.ignored'))
      .toMatchObject([{ reason: 'ended' }, { reason: 'ended' }]);
  });

  it('is deleted with its history after keepEnded, while an open one stays', async () => {
    const saga = scriptedSaga({}, { keepEnded: 200 });
    const { send, select } = await start(saga, { queue: { concurrency: 1 } });
    await send(Placed);
    await send(Paid);
    await send(Placed, { id: 'open' });
    for (const table of ['warren_outbox_sagas', 'warren_outbox_saga_history'])
      await expect.poll(() => select(`SELECT key FROM ${table}`)).toEqual([{ key: 'open' }]);
  });

  it('is awaited by a message that has only an @AfterEnd step', async () => {
    @RabbitSaga('orders', { state: State })
    class Returns {
      @StartedBy(Placed, byId)
      placed(_: unknown, saga: SagaContext) {
        saga.state = { n: 0 };
      }

      @On(Paid, byId)
      paid(_: unknown, saga: SagaContext) {
        saga.end();
      }

      @AfterEnd(Added, byId)
      returned(_: unknown, saga: SagaContext) {
        saga.state = { n: 1 };
      }
    }
    const { send, reaches, eventsOf } = await start(Returns, { queue: { ...retries(200), concurrency: 1 } });
    for (const contract of [Placed, Added]) await send(contract);
    await expect.poll(() => eventsOf('message.retried')).not.toEqual([]);
    await send(Paid);
    await reaches({ state: { n: 1 } });
  });
});

describe('a timeout', () => {
  it('is never early, and can be set again from its own step', async () => {
    const times: number[] = [];
    const again = (saga: SagaContext) => {
      if (times.push(Date.now()) === 3) return saga.end();
      saga.setTimeout('remind', times.length === 1 ? 300 : new Date(Date.now() + 300));
    };
    const { send, reaches } = await start(scriptedSaga({ placed: again, remind: again }));
    await send(Placed);
    await reaches({ outcome: 'ended', timeouts: [] });
    expect(Math.min(times[1] - times[0], times[2] - times[1])).toBeGreaterThanOrEqual(300);
  });

  const CANCELLATIONS: [string, (saga: SagaContext) => void, string[]][] = [
    ['cleared', (saga) => saga.clearTimeout('unpaid'), []],
    ['replaced', (saga) => saga.setTimeout('unpaid', '2h'), ['saga:orders:unpaid:1']],
    ['ended', (saga) => saga.end(), []],
  ];

  it.each(CANCELLATIONS)('never runs once %s, even if its message is on its way', async (_, added, left) => {
    const ran: string[] = [];
    const saga = scriptedSaga({
      placed: (saga) => saga.setTimeout('unpaid', '1h'),
      unpaid: (saga) => ran.push(saga.key),
      added,
    });
    const { app, send, reaches, outbox, broker, eventsOf } = await start(saga, { queue: { concurrency: 1 } });
    for (const id of ['1', 'control']) await send(Placed, { id });
    await reaches({ steps: 1 }, 'control');
    await app.get(RabbitConsumers).pause('orders');
    await send(Added);
    for (const [index, id] of ['1', 'control'].entries()) {
      await outbox.transaction((tx) => outbox.reschedule(tx, `saga:orders:unpaid:${id}`, { delay: 0 }));
      await expect.poll(() => broker.count(unique('orders'))).toBe(index + 2);
    }
    await app.get(RabbitConsumers).resume('orders');
    await reaches({ steps: 2 }, 'control');
    expect(ran).toEqual(['control']);
    expect((await outbox.scheduled()).map(({ scheduleId }) => scheduleId)).toEqual(left);
    expect(eventsOf('message.parked')).toEqual([]);
  });

  it('still runs after warren migrate --live has changed the queue', async () => {
    const file = (queue: object) => ({ ...sagaConfig(queue), control: true, onMismatch: 'warn' as const });
    const here = await testVhost(file({}));
    const { app, rabbit } = await bootApp({
      imports: [
        RabbitModule.forRoot({ file: join(here.folder, 'rabbit.yaml') }),
        OutboxModule.forRoot({ pool: openPool(), schema: testPrefix() }),
        SagaModule.forRoot(),
      ],
      providers: [scriptedSaga({ placed: (saga) => saga.setTimeout('unpaid', 0) })],
    });
    await here.configure(file({ type: 'quorum', partitions: 2 }));
    expect(await here.warren('migrate', 'orders', '--live', '--yes', ...managed)).toMatchObject({ code: 0 });
    await rabbit.publish(Placed, { id: '1' });
    await expect.poll(() => app.get(Sagas).get('orders', '1')).toMatchObject({ outcome: 'expired' });
  });

  it('without a step fails the step that sets it, at once', async () => {
    const saga = scriptedSaga({ placed: (saga) => saga.setTimeout('unpayed', '1h') });
    const { send, parked, get } = await start(saga, { queue: retries(3) });
    await send(Placed);
    expect(await parked()).toMatch(
      /^permanent after 1: Orders "1" has no step .* Add @OnTimeout\("unpayed"\)/,
    );
    expect(await get()).toBeUndefined();
  });
});

describe('state', () => {
  it('is checked on save, as JSON and for its size, and on load', async () => {
    const states = [{ n: 'secret' }, { n: NaN }, undefined, { n: 1, more: 'x'.repeat(256 * 1024) }];
    const saga = scriptedSaga({ added: (saga, { index }) => (saga.state = states[index]) });
    const { send, parked, reaches, select } = await start(saga, { queue: { concurrency: 1 } });
    await send(Placed);
    for (const [index, problem] of ['schema at n.', 'schema at n.', 'Set saga.state', '256 KiB'].entries()) {
      await send(Added, { index });
      expect(await parked()).toContain(problem);
    }
    await reaches({ state: { n: 0 }, steps: 1 });
    await select(`UPDATE warren_outbox_sagas SET state = '{}'`);
    await send(Paid);
    expect(await parked()).toContain('The stored state of Orders "1" does not fit its schema at n');
  });

  it('of an older version is migrated, and of a newer one is retried and never overwritten', async () => {
    const startNewer = () =>
      start(
        scriptedSaga(
          { added: (saga) => saga.state.total++ },
          {
            state: z.object({ total: z.number() }),
            version: 2,
            migrate: ({ n }: any, from: number) => ({ total: n + from * 100 }),
          },
        ),
      );
    const older = await start(scriptedSaga(), { queue: retries(400) });
    const consumers = older.app.get(RabbitConsumers);
    await older.send(Placed);
    await older.reaches({ version: 1 });
    await consumers.pause('orders');
    const newer = await startNewer();
    await older.send(Added);
    await older.reaches({ version: 2, state: { total: 101 } });
    await newer.close();

    await consumers.resume('orders');
    await older.send(Added);
    await expect
      .poll(() => older.eventsOf('message.retried')[0])
      .toMatchObject({ cause: expect.stringContaining('newer release') });
    await older.reaches({ version: 2, state: { total: 101 } });
    await consumers.pause('orders');
    await startNewer();
    await older.reaches({ state: { total: 102 } });
  });
});

it('Sagas gets one saga, and lists the open, idle and ended ones, also without an app', async () => {
  const saga = scriptedSaga({
    placed(saga) {
      if (saga.key === 'waits') saga.setTimeout('unpaid', '1h');
      saga.publish(Done, { n: 1 });
    },
  });
  const sagas = new Sagas({ pool: openPool(), schema: testPrefix() });
  expect([await sagas.available(), await sagas.list()]).toEqual([false, []]);
  const { send, reaches, outbox } = await start(saga, { queue: { concurrency: 1 } });
  for (const id of ['waits', 'idle', '1']) await send(Placed, { id }, { messageId: id });
  await send(Paid);
  await reaches({ status: 'ended', endedAt: expect.any(Date), history: [{}, { outcome: 'paid' }] });

  const waits = (await sagas.get('orders', 'waits'))!;
  const first = { step: 1, kind: 'start', trigger: 'order.placed', method: 'placed', messageId: 'waits' };
  expect(waits).toMatchObject({ state: { n: 0 }, outcome: undefined, timeouts: [{ name: 'unpaid' }] });
  expect(waits.history).toEqual([
    { ...first, at: waits.updatedAt, published: ['done'], timeoutsSet: ['unpaid'] },
  ]);
  expect(+waits.timeouts[0].dueAt / +(await outbox.scheduled())[0].deliverAt).toBeCloseTo(1, 7);
  expect([await sagas.get('orders', 'none'), await sagas.get('other', '1')]).toEqual([undefined, undefined]);

  const keys = async (filter: object) => (await sagas.list(filter)).map(({ key }) => key).toSorted();
  expect(await keys({ status: 'open' })).toEqual(['idle', 'waits']);
  expect(await keys({ status: 'ended', outcome: 'paid', name: 'orders' })).toEqual(['1']);
  expect([await keys({ status: 'idle' }), await keys({ status: 'idle', idleFor: 0 })]).toEqual([
    [],
    ['idle'],
  ]);
  expect(await sagas.counts({ idleFor: 0 })).toEqual([{ name: 'orders', open: 2, idle: 1, ended: 1 }]);
  const page = await sagas.list({ limit: 2 });
  expect([...page, ...(await sagas.list({ after: page[1].cursor }))]).toEqual(await sagas.list());
  for (const filter of [
    { limit: 1001 },
    { after: 'x' },
    { status: 'done' },
    { keyPrefix: '\0' },
    { state: 'open' },
  ])
    await expect(keys(filter)).rejects.toMatchObject({ code: 'INVALID_MESSAGE' });
});

describe('a saga is an ordinary provider', () => {
  it('with request-scoped injection, guards, tracing and propagated headers, through a timeout too', async () => {
    const sdk = startSdk();
    let created = 0;
    @Injectable({ scope: Scope.REQUEST })
    class Numbers {
      n = ++created;
    }
    @UseGuards({ canActivate: (host) => host.switchToRpc().getContext().headers.tenant === 'acme' })
    @RabbitSaga('orders', { state: State })
    class Traced {
      constructor(@Inject(Numbers) readonly numbers: Numbers) {}

      @StartedBy(Placed, byId)
      placed(_: unknown, saga: SagaContext) {
        saga.state = { n: this.numbers.n };
        saga.setTimeout('unpaid', 0);
      }

      @OnTimeout('unpaid')
      unpaid(saga: SagaContext<any>) {
        saga.publish(Done, { n: this.numbers.n - saga.state.n });
      }
    }
    const options = { providers: [Numbers], config: { propagate: ['tenant'] }, middleware: openTelemetry() };
    const { send, broker, parked } = await start(Traced, options);
    await send(Placed, {}, { headers: { tenant: 'acme' } });
    const { json, headers } = await broker.take(unique('done'));
    expect([json, headers.tenant]).toEqual([{ n: 1 }, 'acme']);
    for (const span of await sdk.spans('process', 2))
      expect(headers.traceparent).toContain(span.spanContext().traceId);
    await send(Placed, { id: '2' });
    expect(await parked()).toMatch(/^forbidden/);
  });

  it.each(Object.entries(LIBRARIES))('whose steps can run in a transaction of %s', async (_, open) => {
    const own = openPool();
    await own.query(`CREATE SCHEMA ${escapeIdentifier(testPrefix())}; CREATE TABLE orders (id text)`);
    const library = await open({ url: server().url, schema: testPrefix(), pool: openPool() });
    const saga = scriptedSaga({
      async placed(saga) {
        const { attempt } = saga.message;
        await saga.tx.save(`attempt ${attempt}`);
        saga.publish(Done, { n: attempt });
        saga.setTimeout('remind', '1h');
        saga.setTimeout('unpaid', 0);
        if (attempt === 1) throw new Error('The first attempt fails');
      },
    });
    const transaction = (step: any) => library.transaction((open) => step(open.tx, open));
    const { send, reaches, broker, outbox } = await start(saga, {
      queue: retries(1),
      module: { transaction },
    });
    await send(Placed, { id: "? $1 \\ '" });
    await reaches({ outcome: 'expired', steps: 2 }, "? $1 \\ '");
    expect((await own.query('SELECT id FROM orders')).rows).toEqual([{ id: 'attempt 2' }]);
    expect((await broker.take(unique('done'))).json).toEqual({ n: 2 });
    expect(await outbox.scheduled()).toEqual([]);
  });

  it('whose steps wait for the lock with no attempt in each ORM, and whose errors never quote the state', async () => {
    const database = { url: server().url, schema: testPrefix() };
    const libraries = new Map<string, any>();
    for (const [name, open] of Object.entries(LIBRARIES))
      libraries.set(name, await open({ ...database, pool: openPool() }));
    const current = new AsyncLocalStorage<string>();
    const saga = scriptedSaga({
      async added(saga) {
        saga.state.note = 'private';
        await saga.tx.query('SELECT 1 / 0', []).catch(() => {});
      },
    });
    // The messages of each key use the library of that name.
    @UseInterceptors({
      intercept: (host, next) => current.run(host.switchToRpc().getData().id, () => next.handle()),
    })
    class Orders extends saga {}
    const transaction = (step: any) =>
      libraries.get(current.getStore()!).transaction((open: any) => step(open.tx));
    const { send, reaches, pool, select, parked, logs } = await start(Orders, { module: { transaction } });
    const ids = [...libraries.keys()];
    for (const id of ids) await send(Placed, { id }).then(() => reaches({ steps: 1 }, id));
    const holder = await pool.connect();
    await holder.query('BEGIN; SELECT FROM warren_outbox_sagas FOR UPDATE');
    for (const id of ids) await send(Added, { id });
    const most = await lockWaits(select, ids.length * 2).finally(() =>
      holder.query('COMMIT').finally(() => holder.release()),
    );
    expect(most).toBeLessThanOrEqual(ids.length);
    for (const _ of ids) expect(await parked()).toMatch(/^exhausted after 1: current transaction is aborted/);
    expect(JSON.stringify(logs)).not.toContain('private');
  });

  it("whose step frees its lock at the timeout, and can then write nothing through the ORM's transaction", async () => {
    const own = openPool();
    await own.query(`CREATE SCHEMA ${escapeIdentifier(testPrefix())}; CREATE TABLE orders (id text)`);
    const library = await LIBRARIES.Drizzle({ url: server().url, schema: testPrefix(), pool: openPool() });
    const [resumed, lateWrite] = [deferred(), deferred<unknown>()];
    const saga = scriptedSaga({
      async placed({ tx, message }) {
        if (message.attempt > 1) return tx.save('in time');
        await resumed.promise;
        await tx.save('too late').then(lateWrite.resolve, lateWrite.resolve);
      },
    });
    const transaction = (step: any) => library.transaction((open) => step(open.tx, open));
    const { send, reaches } = await start(saga, {
      queue: { ...retries(9), timeout: 500 },
      module: { transaction },
    });
    await send(Placed);
    await reaches({ steps: 1 });
    resumed.resolve();
    expect(await lateWrite.promise).toBeInstanceOf(Error);
    expect((await own.query('SELECT id FROM orders')).rows).toEqual([{ id: 'in time' }]);
  });

  it('whose message is not acknowledged if the transaction option is wrong', async () => {
    const pool = openPool();
    const mistakes = [(step: any) => step(pool), async () => {}];
    const { send, parked, get } = await start(scriptedSaga(), {
      module: { transaction: (step: any) => mistakes.shift()!(step) },
    });
    for (const problem of ['must pass an open transaction', 'must await step']) {
      await send(Placed);
      expect(await parked()).toContain(`The transaction option of SagaModule ${problem}`);
    }
    expect(await get()).toBeUndefined();
  });

  it.each<[string, (running: Promise<void>) => unknown]>([
    ['catches the error of', (running) => running.catch(() => {})],
    ['does not await', (running) => void running.catch(() => {})],
  ])('whose message can be replayed if the transaction option %s the step', async (_, mistake) => {
    const client = await openPool().connect();
    let isFixed = false;
    const transaction = async (step: any) => {
      await client.query('BEGIN');
      await (isFixed ? step(client) : mistake(step(client)));
      await client.query('COMMIT');
    };
    const saga = scriptedSaga({
      placed() {
        if (!isFixed) throw new Error('The step fails');
      },
    });
    try {
      const { send, parked, reaches } = await start(saga, { module: { transaction } });
      await send(Placed, {}, { messageId: 'a' });
      expect(await parked()).toContain('must await step, and must not catch its error');
      isFixed = true;
      await send(Placed, {}, { messageId: 'a' });
      await reaches({ steps: 1 });
    } finally {
      client.release();
    }
  });
});

it('with createTables: false, needs the tables of sagaSql() in their version', async () => {
  const [pool, names] = [openPool(), { schema: testPrefix(), outboxTable: `odd "' $1` }];
  const options = { outbox: { ...names, createTables: false } };
  await pool.query(`CREATE SCHEMA ${escapeIdentifier(names.schema)}; ${outboxSql(names)}`);
  await expect(start(scriptedSaga(), options)).rejects.toThrow('outboxSql({ step: 2 })');
  await pool.query(outboxSql({ ...names, step: 2 }));
  await expect(start(scriptedSaga(), options)).rejects.toThrow('Create it with sagaSql()');
  await pool.query(sagaSql(names));
  const { send, reaches } = await start(scriptedSaga(), options);
  await send(Placed);
  await reaches({ steps: 1 });
  await pool.query(
    `ALTER TABLE ${escapeIdentifier(`${names.outboxTable}_sagas`)} ALTER format SET DEFAULT 2`,
  );
  await expect(start(scriptedSaga(), options)).rejects.toThrow('has format 2, not 1');
});
