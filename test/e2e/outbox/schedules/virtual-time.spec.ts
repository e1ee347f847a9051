import { type RabbitConfig, RabbitClient, RabbitConsumers, RabbitModule, RabbitMonitor } from 'nestjs-warren';
import { Inbox, Outbox, OutboxModule, type OutboxModuleOptions } from 'nestjs-warren/outbox';
import { MemoryBroker } from 'nestjs-warren/testing';
import type { Pool } from 'pg';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { testPrefix } from '../../../support/index.js';
import { boot, payloads } from '../../../support/memory-app.js';
import { range, usePostgres } from '../../../support/postgres.js';
import { useEmbeddedDatabase } from '../../sample-app/embedded-database.js';

const { openPool } = usePostgres();
const embedded = useEmbeddedDatabase();

async function openEmbedded() {
  const pool = await embedded();
  onTestFinished(() => pool.end());
  return pool;
}

/** A broker whose clock starts at `time`. */
function brokerAt(time: string) {
  const now = vi.spyOn(Date, 'now').mockReturnValue(Date.parse(time));
  const broker = new MemoryBroker({ patience: '30s' });
  now.mockRestore();
  return broker;
}

async function start(
  transport: MemoryBroker,
  pool: Pool,
  config?: RabbitConfig,
  more?: Partial<OutboxModuleOptions>,
) {
  const { app, close } = await boot({
    imports: [
      RabbitModule.forRoot({ transport, config: { queues: { jobs: {}, done: {} }, ...config } }),
      // No poll comes to the rescue, so a message that `idle()` does not wait for is missing.
      OutboxModule.forRoot({ pool, schema: testPrefix(), pollInterval: '1h', ...more }),
    ],
  });
  const outbox = app.get(Outbox);
  return {
    close,
    outbox,
    rabbit: app.get(RabbitClient),
    inbox: app.get(Inbox),
    consumers: app.get(RabbitConsumers),
    status: () => app.get(RabbitMonitor).status().outbox,
    send: (queue: string, payload: unknown, options = {}) =>
      outbox.transaction((tx) => outbox.send(tx, queue, payload, options)),
    done: () => payloads(transport.messages('done')),
  };
}

describe.each([
  ['PGlite', openEmbedded],
  ['PostgreSQL', async () => openPool()],
])('on %s', (_, open) => {
  const setUp = async (config?: RabbitConfig, more?: Partial<OutboxModuleOptions>) => {
    const [broker, pool] = [brokerAt('2030-01-01T00:00:00Z'), await open()];
    return { broker, pool, ...(await start(broker, pool, config, more)) };
  };

  it("gives each row its writer's propagated headers, and never those of who wakes the relay", async () => {
    const { broker, rabbit, send } = await setUp({
      propagate: ['x-tenant'],
      schedules: { hourly: { cron: '0 * * * *', queue: 'done', payload: 'recurring' } },
    });
    const as = (tenant: string, work: () => Promise<unknown>) =>
      rabbit.withHeaders({ 'x-tenant': tenant }, work);

    await send('done', 'bare', { delay: '1m', scheduleId: 'bare' });
    await as('acme', () => send('done', 'row'));
    await as('globex', () => send('done', 'scheduled', { delay: '2m', scheduleId: 'own' }));
    await as('other', () => broker.advance('1h'));

    expect(broker.messages('done').map(({ payload, headers }) => [payload, headers['x-tenant']])).toEqual([
      ['row', 'acme'],
      ['bare', undefined],
      ['scheduled', 'globex'],
      ['recurring', undefined],
    ]);
  });

  it('idle() waits for the relay, along a chain of handlers that each commit the next message', async () => {
    const { broker, outbox, inbox, consumers, send, done, status } = await setUp({}, { listen: false });
    await consumers.subscribe<number>('jobs', (n, ctx) =>
      inbox.once(ctx, (tx) => outbox.send(tx, n % 3 === 2 ? 'done' : 'jobs', n + 1)),
    );
    for (const round of range(5)) {
      await send('jobs', round * 3);
      await broker.idle();
      expect(done()).toEqual(range(round + 1).map((n) => n * 3 + 3));
      expect(status()).toMatchObject({ state: 'up', backlog: 0 });
    }
  });

  it('advance() sends delayed and scheduled messages at their exact times', async () => {
    const { broker, outbox, send, done } = await setUp();
    await send('done', 'delayed', { delay: '10m' });
    await send('done', 'due', { delay: '15m', scheduleId: 'due' });
    await send('done', 'cancelled', { delay: '15m', scheduleId: 'cancelled' });
    await send('done', 'moved', { deliverAt: broker.now() + 900_000, scheduleId: 'moved' });
    await broker.advance(899_999);
    expect(done()).toEqual(['delayed']);
    await outbox.transaction(async (tx) => {
      expect(await outbox.cancel(tx, 'cancelled')).toBe(true);
      expect(await outbox.reschedule(tx, 'moved', { delay: '730d' })).toBe(true);
    });
    await broker.advance(1);
    expect(done()).toEqual(['delayed', 'due']);
    expect(await outbox.scheduled()).toMatchObject([{ deliverAt: new Date('2032-01-01T00:14:59.999Z') }]);
    await broker.advance('730d');
    expect(done()).toEqual(['delayed', 'due', 'moved']);
  });

  it('one advance() runs the schedules that handlers write, and their retries', async () => {
    const { broker, outbox, inbox, consumers, send } = await setUp({
      queues: { jobs: { retry: { delays: ['1h'] } } },
    });
    const calls: string[] = [];
    await consumers.subscribe<number>('jobs', (day, ctx) =>
      inbox.once(ctx, async (tx) => {
        calls.push(new Date(broker.now()).toISOString().slice(8, 13));
        await outbox.send(tx, 'jobs', day + 1, { scheduleId: 'next', delay: '2d' });
        if (calls.length === 2) throw new Error('once');
      }),
    );
    await send('jobs', 0);
    await broker.advance('7d');
    expect(calls).toEqual(['01T00', '03T00', '03T01', '05T01', '07T01']);
  });

  it('does not wait for a connection that the test or a sleeping handler holds', async () => {
    const { broker, outbox, inbox, consumers, done } = await setUp();
    await consumers.subscribe('jobs', (payload, ctx) =>
      inbox.once(ctx, async (tx) => {
        await outbox.send(tx, 'done', payload);
        await broker.sleep('5s');
      }),
    );
    await outbox.transaction(async (tx) => {
      await outbox.send(tx, 'jobs', 1);
      await broker.idle();
      expect(broker.published()).toEqual([]);
    });
    await broker.advance('4s');
    expect(done()).toEqual([]);
    await broker.advance('1s');
    expect(done()).toEqual([1]);
  });

  it('retries a refused row, and waits out a broker outage in which a due message can still be cancelled', async () => {
    const { broker, outbox, send, done, status } = await setUp();
    broker.refuseNext();
    await send('done', 'refused');
    await broker.advance(999);
    expect(status()).toMatchObject({ backlog: 1, refused: 1, oldestAge: 999 });
    await broker.advance(1);
    expect(done()).toEqual(['refused']);

    broker.dropConnections('1h');
    for (const id of ['kept', 'cancelled']) await send('done', id, { scheduleId: id, delay: '1m' });
    await broker.advance('30m');
    expect(await outbox.transaction((tx) => outbox.cancel(tx, 'cancelled'))).toBe(true);
    await broker.advance('30m');
    expect(done()).toEqual(['refused', 'kept']);
  });

  it("forgets the inbox's ids after the retention", async () => {
    const { broker, inbox, consumers, send } = await setUp({}, { retention: '2d' });
    let handled = 0;
    await consumers.subscribe('jobs', (_, ctx) => inbox.once(ctx, () => handled++));
    for (const [wait, expected] of [
      ['47h', 1],
      ['2h', 1],
      [0, 2],
    ] as const) {
      await send('jobs', 1, { messageId: 'same' });
      await broker.advance(wait);
      expect(handled).toBe(expected);
    }
  });

  it('fires each time of a recurring message once among three instances', async () => {
    const config = {
      schedules: { tick: { cron: '0 */6 * * *', queue: 'done', payload: { n: 1 }, headers: { a: 1 } } },
    };
    const { broker, pool, done } = await setUp(config);
    for (const relay of [true, false]) await start(broker, pool, config, { relay });
    await broker.advance('18h');
    expect(broker.messages('done')).toMatchObject(
      ['06', '12', '18'].map((hour) => ({
        messageId: `tick@2030-01-01T${hour}:00:00.000Z`,
        headers: { a: 1 },
      })),
    );
    expect(done()[0]).toEqual({ n: 1 });
  });
});

it('sends a message on time while an open transaction holds an earlier one', async () => {
  const broker = brokerAt('2030-01-01T00:00:00Z');
  const { outbox, consumers, send } = await start(broker, openPool());
  const handled: unknown[] = [];
  await consumers.subscribe('jobs', (id) => void handled.push([id, new Date(broker.now()).getUTCMinutes()]));
  await send('jobs', 'held', { scheduleId: 'held', delay: '1m' });
  await send('jobs', 'later', { scheduleId: 'later', delay: '2m' });
  await outbox.transaction(async (tx) => {
    await outbox.cancel(tx, 'held');
    await broker.advance('5m');
  });
  await broker.idle();
  expect(handled).toEqual([['later', 2]]);
});

it('gives propagated headers to a scheduled message, and not to a recurring one that fires meanwhile', async () => {
  const broker = brokerAt('2030-01-01T00:00:00Z');
  const config = { propagate: ['x-tenant'], schedules: { t: { cron: '2 * * * *', queue: 'done' } } };
  const { rabbit, send } = await start(broker, openPool(), config);
  await rabbit.withHeaders({ 'x-tenant': 'acme' }, async () => {
    await send('done', 1, { scheduleId: 'a', delay: '1m' });
    await broker.advance('2m');
  });
  expect(broker.messages('done').map(({ headers }) => headers['x-tenant'])).toEqual(['acme', undefined]);
});

describe('a recurring message', () => {
  const times = (broker: MemoryBroker) => broker.published().map(({ messageId }) => messageId!.slice(7, 18));
  const every = (cron: string, more = {}) => ({ schedules: { t: { cron, queue: 'done', ...more } } });

  it.each([
    ['once', ['01T01:00', '01T04:00', '01T05:00']],
    ['skip', ['01T01:00', '01T05:00']],
    ['all', ['01T01:00', '01T02:00', '01T03:00', '01T04:00', '01T05:00']],
  ])('with missed: %s, after downtime', async (missed, expected) => {
    const [broker, pool] = [brokerAt('2030-01-01T00:30:00Z'), openPool()];
    const config = every('0 * * * *', { missed });
    const first = await start(broker, pool, config);
    await broker.advance('1h');
    await first.close();
    await broker.advance('3h');
    await Promise.all([start(broker, pool, config), start(broker, pool, config)]);
    await broker.advance('1h');
    expect(times(broker)).toEqual(expected.map((time) => `01-${time}`));
  });

  it('sends only the latest 1,000 of a year of missed seconds', async () => {
    const [broker, pool] = [brokerAt('2030-01-01T00:00:00Z'), openPool()];
    const config = every('* * * * * *', { missed: 'all' });
    const first = await start(broker, pool, config);
    await broker.idle();
    await first.close();
    await broker.advance('365d');
    await start(broker, pool, config);
    await broker.idle();
    const ids = broker.published().map(({ messageId }) => messageId);
    expect([ids.length, ids[0], ids.at(-1)]).toEqual([
      1000,
      't@2030-12-31T23:43:21.000Z',
      't@2031-01-01T00:00:00.000Z',
    ]);
  });

  it.each([
    ['skips', '2030-03-30T12:00:00Z', ['03-31T01:00', '04-01T00:30']],
    ['repeats', '2030-10-26T12:00:00Z', ['10-27T00:30', '10-28T01:30']],
  ])(
    'fires once for a time that daylight saving %s, with a restart in that night',
    async (_, from, expected) => {
      const [broker, pool] = [brokerAt(from), openPool()];
      const config = every('30 2 * * *', { timeZone: 'Europe/Berlin' });
      const first = await start(broker, pool, config);
      await broker.advance('790m');
      await first.close();
      await start(broker, pool, config);
      await broker.advance('25h');
      expect(times(broker)).toEqual(expected);
    },
  );

  it('counts nothing as missed when its expression changes, fires a shared time once, and ends when removed', async () => {
    const [broker, pool] = [brokerAt('2030-01-01T00:00:00Z'), openPool()];
    const old = await start(broker, pool, every('0 12 * * *'));
    await broker.advance('10h');
    const changed = await start(broker, pool, every('0 9,12,15 * * *'));
    await broker.advance('6h');
    await start(broker, pool);
    await Promise.all([old.close(), changed.close()]);
    await broker.advance('2d');
    expect(times(broker)).toEqual(['01-01T12:00', '01-01T15:00']);
  });

  it('fails start-up without OutboxModule', async () => {
    const config = { queues: { done: {} }, ...every('0 * * * *') };
    await expect(
      boot({ imports: [RabbitModule.forRoot({ transport: new MemoryBroker(), config })] }),
    ).rejects.toMatchObject({
      code: 'INVALID_CONFIG',
      message: expect.stringContaining('need OutboxModule'),
    });
  });
});

it('carries the partition key through the outbox, a schedule and a recurring message', async () => {
  const broker = brokerAt('2030-01-01T00:00:30Z');
  const { outbox } = await start(broker, openPool(), {
    queues: { jobs: { partitions: 8 } },
    schedules: { tick: { cron: '* * * * *', queue: 'jobs', payload: 'recurring', partitionKey: '42' } },
  });
  await outbox.transaction(async (tx) => {
    await outbox.send(tx, 'jobs', 'scheduled', { partitionKey: 42, scheduleId: 'later', delay: '10s' });
    await outbox.send(tx, 'jobs', 'at once', { partitionKey: 42 });
  });
  await broker.advance('40s');

  expect(payloads(broker.messages('jobs.warren-partition.3-of-8'))).toEqual([
    'at once',
    'scheduled',
    'recurring',
  ]);
});
