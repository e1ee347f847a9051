import { RabbitConsumers } from 'nestjs-warren';
import type { Pool } from 'pg';
import { describe, expect, it, onTestFinished } from 'vitest';
import { testPrefix, unique } from '../../../support/index.js';
import { range, transaction, usePostgres } from '../../../support/postgres.js';

const { startOutbox, openPool } = usePostgres();

const LEVELS = ['READ COMMITTED', 'REPEATABLE READ', 'SERIALIZABLE'];

async function start(options?: Parameters<typeof startOutbox>[0]) {
  const started = await startOutbox(options);
  const { app, outbox, pool } = started;
  const received: unknown[] = [];
  const ids: unknown[] = [];
  await app.get(RabbitConsumers).subscribe('orders', (payload, ctx) => {
    received.push(payload);
    ids.push(ctx.messageId);
  });
  const schedule = (scheduleId: string, delay: string | number, payload: unknown = scheduleId) =>
    outbox.send(pool, 'orders', payload, { scheduleId, delay });
  return {
    ...started,
    received,
    ids,
    schedule,
    waiting: async () => (await outbox.scheduled()).map(({ scheduleId }) => scheduleId),
    /** Resolves to what has arrived, once a message that is due after all earlier ones has. */
    arrived: async () => {
      await schedule('marker', 0);
      await expect.poll(() => received).toContain('marker');
      received.splice(received.indexOf('marker'), 1);
      return received;
    },
  };
}

/** Begins a transaction, and takes its snapshot. */
async function begin(pool: Pool, level = 'READ COMMITTED') {
  const tx = await pool.connect();
  onTestFinished(() => tx.release(true));
  await tx.query(`BEGIN ISOLATION LEVEL ${level}; SELECT 1`);
  return tx;
}

const tablesOf = async (pool: Pool) =>
  (
    await pool.query('SELECT tablename FROM pg_tables WHERE schemaname = $1 ORDER BY 1', [testPrefix()])
  ).rows.map(({ tablename }) => tablename);

const blocked = (pool: Pool) =>
  expect
    .poll(async () => (await pool.query('SELECT FROM pg_locks WHERE NOT granted')).rowCount)
    .toBeGreaterThan(0);

describe('a message with a scheduleId', () => {
  it("is sent under its messageId, not before the database's time and without waiting for a poll", async () => {
    const { app, outbox, pool, select } = await startOutbox({ outbox: { pollInterval: '1h' } });
    const seen: unknown[] = [];
    const deliverAt = new Date(Date.now() + 600);
    await app.get(RabbitConsumers).subscribe('orders', async (payload, ctx) => {
      const [{ due }] = await select('SELECT clock_timestamp() >= $1 AS due', [deliverAt]);
      seen.push({ payload, due, messageId: ctx.messageId, tenant: ctx.headers.tenant });
    });
    const options = { scheduleId: 'a', deliverAt, headers: { tenant: 'acme' } };
    const { messageId } = await transaction(pool, (tx) => outbox.send(tx, 'orders', { id: 1 }, options));
    await expect.poll(() => seen).toEqual([{ payload: { id: 1 }, due: true, messageId, tenant: 'acme' }]);
    expect(await outbox.cancel(pool, 'a')).toBe(false);
  });

  it('is replaced by a second write, moved by reschedule, and removed by cancel', async () => {
    const { outbox, pool, schedule, waiting, arrived, ids } = await start();
    await schedule('a', '1h', 'first');
    const { messageId } = await schedule('a', '2h', 'second');
    await schedule('b', '1h');
    expect(await waiting()).toEqual(['b', 'a']);
    expect(await outbox.cancel(pool, 'b')).toBe(true);
    expect(await outbox.cancel(pool, 'b')).toBe(false);
    expect(await outbox.reschedule(pool, 'b', { delay: 0 })).toBe(false);
    expect(await outbox.reschedule(pool, 'a', { deliverAt: '2001-01-01T00:00:00Z' })).toBe(true);
    expect(await arrived()).toEqual(['second']);
    expect(ids[0]).toBe(messageId);
    expect(await waiting()).toEqual([]);
  });

  it('is listed by prefix and in pages, with wildcards and quotes read as text', async () => {
    const { outbox, pool } = await start();
    const deliverAt = new Date(Date.now() + 3_600_000);
    const prefix = "it's 100%_\\";
    const write = (scheduleId: string, payload: unknown) =>
      outbox.send(pool, 'orders', payload, { scheduleId, deliverAt, messageId: 'm' });
    for (const n of range(12)) await write(`${prefix}${n}`, { n });
    await write("it's 100xy\\", 'x'.repeat(70_000));

    const first = await outbox.scheduled({ prefix, limit: 10 });
    const rest = await outbox.scheduled({ prefix, after: first.at(-1)!.cursor });
    expect([...first, ...rest].map(({ payload }) => payload)).toEqual(range(12).map((n) => ({ n })));
    expect(first[0]).toMatchObject({ messageId: 'm', deliverAt, exchange: '', routingKey: unique('orders') });
    expect(await outbox.scheduled({ prefix: "it's 100x" })).toMatchObject([
      { payload: undefined, size: 70_002 },
    ]);
  });

  it('refuses bad input before it touches the transaction', async () => {
    const { outbox, rabbit, pool } = await start();
    const tx = { query: () => Promise.reject(new Error('was used')) };
    const calls = [
      ...['', 'a\0', '\ud800', 'x'.repeat(1001), 7, null].flatMap((id: any) => [
        outbox.send(tx, 'orders', 1, { scheduleId: id }),
        outbox.cancel(tx, id),
        outbox.reschedule(tx, id, { delay: 1 }),
      ]),
      ...[
        undefined,
        {},
        { delay: 1, deliverAt: 1 },
        { delay: '1M' },
        { delay: '4000d' },
        { deliverAt: 'soon' },
      ].map((time: any) => outbox.reschedule(tx, 'a', time)),
      ...[{ limit: 0 }, { limit: 1001 }, { prefix: 7 }, { after: "1'" }].map((filter: any) =>
        outbox.scheduled(filter),
      ),
      rabbit.send('orders', 1, { scheduleId: 'a', delay: 1 } as never),
    ];
    const codes = await Promise.all(calls.map((call) => call.then(String, ({ code }) => code)));
    expect(codes).toEqual(calls.map(() => 'INVALID_MESSAGE'));
    expect(await outbox.scheduled()).toEqual([]);
    expect(await tablesOf(pool)).toEqual(['warren_inbox', 'warren_outbox']);
  });

  it('leaves in the order written when several batches fall due at once', async () => {
    const { outbox, pool, received } = await start();
    const deliverAt = Date.now();
    await transaction(pool, async (tx) => {
      for (const n of range(1100)) await outbox.send(tx, 'orders', n, { scheduleId: `${n}`, deliverAt });
    });
    await expect.poll(() => received.length).toBe(1100);
    expect(received).toEqual(range(1100));
  });
});

describe.each(LEVELS)('cancel and reschedule at %s', (level) => {
  it('hold a message back past its time, and a rollback lets it go', async () => {
    const writer = await startOutbox({ outbox: { relay: false } });
    const { outbox, pool } = writer;
    const names = ['cancelled', 'moved', 'kept'];
    for (const scheduleId of names) await outbox.send(pool, 'orders', scheduleId, { scheduleId });
    const [committed, rolledBack] = [await begin(pool, level), await begin(pool)];
    expect(await outbox.cancel(committed, 'cancelled')).toBe(true);
    expect(await outbox.reschedule(committed, 'moved', { delay: '1h' })).toBe(true);
    expect(await outbox.cancel(rolledBack, 'kept')).toBe(true);

    const { arrived, received, waiting } = await start();
    expect(await arrived()).toEqual([]);
    await committed.query('COMMIT');
    await rolledBack.query('ROLLBACK');
    await expect.poll(() => received).toEqual(['kept']);
    expect(await waiting()).toEqual(['moved']);
  });

  it('resolve to false for a message that was sent after the transaction began, which can still commit', async () => {
    const { outbox, pool } = await startOutbox({ outbox: { relay: false } });
    await outbox.send(pool, 'orders', 'a', { scheduleId: 'a' });
    const tx = await begin(pool, level);
    const { arrived, waiting } = await start();
    expect(await arrived()).toEqual(['a']);
    expect(await outbox.cancel(tx, 'a')).toBe(false);
    expect(await outbox.reschedule(tx, 'a', { delay: '1h' })).toBe(false);
    expect((await tx.query('COMMIT')).command).toBe('COMMIT');
    expect(await waiting()).toEqual([]);
  });

  it('never resolve to false while a message waits that another transaction has written', async () => {
    const { outbox, pool, schedule } = await start();
    await schedule('replaced', '1h');
    const [first, second, other] = [await begin(pool, level), await begin(pool, level), await begin(pool)];
    const outcome = (call: Promise<boolean>) => call.catch(({ code }) => code);
    const expected = level === 'READ COMMITTED' ? true : '40001';

    await schedule('new', '1h');
    expect(await outcome(outbox.cancel(first, 'new'))).toBe(expected);

    await outbox.cancel(other, 'replaced');
    await outbox.send(other, 'orders', 1, { scheduleId: 'replaced', delay: '1h' });
    const cancelling = outcome(outbox.cancel(second, 'replaced'));
    await blocked(pool);
    await other.query('COMMIT');
    expect(await cancelling).toBe(expected);
  });
});

it('either cancels or sends each message, when cancels race with the due time on two instances', async () => {
  const [one, two] = [await start(), await start()];
  const { outbox, pool } = one;
  const expected: string[] = [];
  const race = async (worker: number) => {
    for (const round of range(40)) {
      const id = `${worker}-${round}`;
      const end = round % 5 === 0 ? 'ROLLBACK' : 'COMMIT';
      await one.schedule(id, round % 7);
      const cancel = async (tx: any) => {
        await tx.query(`SET TRANSACTION ISOLATION LEVEL ${LEVELS[worker % 2]}`);
        await tx.query('SELECT pg_sleep($1)', [(round % 8) * 0.004]);
        return outbox.cancel(tx, id);
      };
      if (!(await transaction(pool, cancel, end)) || end === 'ROLLBACK') expected.push(id);
    }
  };
  await Promise.all(range(4).map(race));
  await expect.poll(one.waiting).toEqual([]);
  await expect.poll(one.rows).toEqual([]);
  await expect.poll(() => one.broker.count(unique('orders'))).toBe(0);
  await expect
    .poll(() => [...one.received, ...two.received].map(String).toSorted())
    .toEqual(expected.toSorted());
});

describe('the schedule tables', () => {
  it('are created at first use without blocking other transactions', async () => {
    const { outbox, pool, schedule, waiting } = await start();
    const open = await begin(pool, 'REPEATABLE READ');
    await outbox.send(open, 'orders', 1, { scheduleId: 'open', delay: '1h' });
    await schedule('other', '1h');
    await open.query('ROLLBACK');
    expect(await waiting()).toEqual(['other']);
  });

  it('are created inside the transactions if those hold all connections, even if the first rolls back', async () => {
    const pool = openPool({ max: 3 });
    const { outbox, waiting } = await start({ outbox: { pool, listen: false } });
    const [first, ...others] = await Promise.all(range(3).map(() => pool.connect()));
    await first.query('BEGIN');
    await outbox.send(first, 'orders', 1, { scheduleId: 'rolled back', delay: '1h' });
    const writes = others.map(async (tx, n) => {
      await tx.query('BEGIN ISOLATION LEVEL REPEATABLE READ');
      await outbox.send(tx, 'orders', 1, { scheduleId: `kept ${n}`, delay: '1h' });
      await tx.query('COMMIT');
    });
    await blocked(openPool());
    await first.query('ROLLBACK');
    await Promise.all(writes);
    for (const tx of [first, ...others]) tx.release();
    expect((await waiting()).toSorted()).toEqual(['kept 0', 'kept 1']);
  });

  it.each(['it\'s "$body$" $1 ?\\', 'é'.repeat(31)])('belong to one outbox, here %s', async (outboxTable) => {
    const own = await start({ outbox: { outboxTable, pool: openPool({ max: 1 }) } });
    await own.schedule('a', '1h');
    const other = await startOutbox();
    expect(await other.outbox.cancel(other.pool, 'a')).toBe(false);
    expect(await own.arrived()).toEqual([]);
    expect(await own.outbox.cancel(own.pool, 'a')).toBe(true);
  });
});

it('an idle app makes three queries for each poll interval, with waiting and recurring messages', async () => {
  const pool = openPool();
  const queries: string[] = [];
  pool.on('connect', (client: any) => {
    const query = client.query.bind(client);
    client.query = (text: string, ...rest: unknown[]) => (queries.push(text), query(text, ...rest));
  });
  const config = { queues: { orders: {} }, schedules: { leap: { cron: '0 0 29 2 *', queue: 'orders' } } };
  const { schedule, select } = await start({ config, outbox: { pool, pollInterval: 100 } });
  await schedule('a', '1h');
  await expect.poll(() => select('SELECT key FROM warren_outbox_recurring')).toHaveLength(1);

  // Start-up may still be finishing, so this waits for a stretch with nothing but the three polls.
  const [startedAt, before] = [performance.now(), queries.length];
  await expect.poll(() => queries.length - before >= 24 && new Set(queries.slice(-24)).size).toBe(3);
  const polls = queries.slice(before).filter((text) => queries.slice(-24).includes(text));
  expect(polls.length).toBeLessThanOrEqual(3 * ((performance.now() - startedAt) / 99 + 2));
});
