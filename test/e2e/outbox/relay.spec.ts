import { RabbitConsumers } from 'nestjs-warren';
import { describe, expect, it } from 'vitest';
import { BEGIN_WITH_INDEX_SCANS, inTransaction } from '../../../src/postgres/transactions.js';
import { parseOutboxOptions } from '../../../src/outbox/outbox-options.js';
import { OutboxTable } from '../../../src/outbox/outbox-table.js';
import { keepRelayLock, tryRelayLock } from '../../../src/outbox/relay-lock.js';
import { eventually, testPrefix, unique } from '../../support/index.js';
import { range, transaction, usePostgres } from '../../support/postgres.js';

const { startOutbox, openPool } = usePostgres();

type Started = Awaited<ReturnType<typeof startOutbox>>;

async function collect({ app }: Started) {
  const received: unknown[] = [];
  await app.get(RabbitConsumers).subscribe('orders', (payload) => void received.push(payload));
  return received;
}

const listeners = ({ select }: Started) =>
  select("SELECT pid FROM pg_stat_activity WHERE query LIKE 'LISTEN %' AND state = 'idle'");

describe('the relay', () => {
  it('drains a backlog of several batches in the order written, without waiting for a poll', async () => {
    const writer = await startOutbox({ outbox: { relay: false } });
    await writer.commit('orders', ...range(1200));
    const received = await collect(await startOutbox({ outbox: { pollInterval: '1h' } }));
    await expect.poll(() => received.length).toBe(1200);
    expect(received).toEqual(range(1200));
  });

  it("keeps each batch within the publisher's bounds", async () => {
    const config = { queues: { orders: {} }, publish: { maxPending: 8, maxPendingBytes: 8192 } };
    const app = await startOutbox({ config, outbox: { pollInterval: '1h' } });
    const received = await collect(app);
    const payloads = [
      ...range(20),
      ...range(10).map((n) => String(n).repeat(3000)),
      'x'.repeat(20_000),
      'last',
    ];
    await app.commit('orders', ...payloads);
    await expect.poll(() => received).toEqual(payloads);
    expect(app.events).toEqual([]);
  });

  it('reads a few pages for each row of a batch, in a long table that was empty when last analyzed', async () => {
    const { pool, select } = await startOutbox({ outbox: { relay: false, pollInterval: '1h' } });
    const fill = (rows: number) => `
      INSERT INTO warren_outbox (exchange, routing_key, mandatory, properties, body)
      SELECT '', 'orders', true, '{}', '' FROM generate_series(1, ${rows})`;
    await select('ALTER TABLE warren_outbox SET (autovacuum_enabled = false)');
    for (const step of [fill(1000), 'DELETE FROM warren_outbox', 'ANALYZE warren_outbox', fill(100_000)])
      await select(step);

    const table = new OutboxTable(parseOutboxOptions({ pool, schema: testPrefix() }));
    const pages: number[] = [];
    await inTransaction(
      pool,
      { begin: BEGIN_WITH_INDEX_SCANS, signal: new AbortController().signal },
      async (tx) => {
        const explaining = {
          async query(text: string, values: unknown[]) {
            const { rows } = await tx.query(`EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) ${text}`, values);
            const [{ Plan: plan }] = rows[0]['QUERY PLAN'];
            pages.push(plan['Shared Hit Blocks'] + plan['Shared Read Blocks']);
            return { rows: [] };
          },
        } as never;
        const limit = { rows: 10, bytes: 1000 };
        await table.lockDueRows(explaining, limit);
        const [first, ...rest] = (await table.lockDueRows(tx, limit)).map(({ ctid }) => ctid);
        await table.postpone(explaining, [{ ctid: first!, delay: 1, error: 'refused' }]);
        await table.remove(explaining, rest);
      },
    );

    expect(await select('SELECT sum(attempts)::int, count(*)::int FROM warren_outbox')).toEqual([
      { sum: 1, count: 99_991 },
    ]);
    // Either index has more than 250 pages.
    expect(Math.max(...pages)).toBeLessThan(100);
  });

  it('hears of a commit by another instance, also after its listening connection was lost', async () => {
    const writer = await startOutbox({ outbox: { relay: false } });
    await startOutbox({ outbox: { pollInterval: '1h' } });

    for (const round of range(2)) {
      await expect.poll(() => listeners(writer)).toHaveLength(1);
      for (const payload of range(3)) {
        await writer.commit('orders', [round, payload]);
        expect((await writer.broker.take(unique('orders'))).json).toEqual([round, payload]);
      }
      const [{ pid }] = await listeners(writer);
      await writer.select('SELECT pg_terminate_backend($1)', [pid]);
      await expect.poll(() => listeners(writer)).not.toContainEqual({ pid });
    }
  });

  it('polls, and neither notifies nor listens, with listen: false', async () => {
    const app = await startOutbox({ outbox: { listen: false } });
    const statements: string[] = [];
    const spy = {
      query: (text: string, values: unknown[]) => (statements.push(text), app.pool.query(text, values)),
    };
    for (const payload of range(2)) {
      await app.outbox.send(spy, 'orders', payload);
      expect((await app.broker.take(unique('orders'))).json).toBe(payload);
    }
    expect(statements.join()).not.toMatch(/notify/);
    expect(await listeners(app)).toEqual([]);
  });

  it('needs no poll on a pool of one connection', async () => {
    const { commit, broker } = await startOutbox({
      outbox: { pool: openPool({ max: 1 }), pollInterval: '1h' },
    });
    for (const payload of range(3)) {
      await commit('orders', payload);
      expect((await broker.take(unique('orders'))).json).toBe(payload);
    }
  });

  it("keeps each key's events in order with three instances, and sends nothing twice", async () => {
    // Small batches make a backlog that several relays would publish side by side.
    const config = { queues: { orders: {} }, publish: { maxPending: 10 } };
    const apps = await Promise.all(range(3).map(() => startOutbox({ config })));
    await Promise.all(
      range(8).map(async (key) => {
        for (const step of range(10))
          await apps[(key + step) % 3]!.commit('orders', ...range(10).map((n) => [key, step * 10 + n]));
      }),
    );

    await expect.poll(apps[0]!.rows).toEqual([]);
    expect(await apps[0]!.broker.count(unique('orders'))).toBe(800);
    const received = (await collect(apps[0]!)) as [key: number, event: number][];
    await expect.poll(() => received.length).toBe(800);
    const eventsOf = (key: number) => received.filter(([of]) => of === key).map(([, event]) => event);
    expect(range(8).map(eventsOf)).toEqual(range(8).map(() => range(100)));
  });

  it('does not wait for the relay of another table', async () => {
    const { commit, pool, broker } = await startOutbox();
    await startOutbox({ outbox: { outboxTable: 'other', relay: false } });
    await transaction(pool, async (tx) => {
      expect(await tryRelayLock(tx, 'other')).toBe(true);
      await commit('orders', 1);
      expect(
        (
          await keepRelayLock(
            tx,
            () => true,
            () => broker.take(unique('orders')),
          )
        ).json,
      ).toBe(1);
    });
  });

  it('passes the rows that another holds, and takes them when it lets go', async () => {
    const { commit, pool, broker } = await startOutbox({ outbox: { relay: false } });
    await commit('orders', 'held', 'free');
    await transaction(pool, async (tx) => {
      await tx.query('SELECT FROM warren_outbox ORDER BY id LIMIT 1 FOR UPDATE');
      await startOutbox();
      expect((await broker.take(unique('orders'))).json).toBe('free');
    });
    expect((await broker.take(unique('orders'))).json).toBe('held');
  });
});

describe('a row that is refused', () => {
  it('holds up no other when there are more of them than a batch holds', async () => {
    const writer = await startOutbox({ outbox: { relay: false } });
    await writer.commit(unique('missing'), ...range(12));
    await writer.commit('orders', 'behind them');
    const config = { queues: { orders: {} }, publish: { maxPending: 8 } };
    const { broker, rows } = await startOutbox({ config, outbox: { pollInterval: '1h' } });

    expect((await broker.take(unique('orders'))).json).toBe('behind them');
    await expect.poll(rows).toHaveLength(12);
  });

  it('backs off, is reported, holds up no other, and goes once a queue takes it', async () => {
    const { commit, broker, events, rows, logs, status } = await startOutbox();
    const [messageId] = await commit(unique('missing'), 'secret payload');
    await commit('orders', 'behind it');

    expect((await broker.take(unique('orders'))).json).toBe('behind it');
    await expect.poll(() => events.length).toBeGreaterThanOrEqual(2);
    const refusal = { type: 'outbox.refused', row: '1', messageId, error: { code: 'UNROUTABLE' } };
    expect(events.slice(0, 2)).toMatchObject([
      { ...refusal, attempts: 1, delay: 1000 },
      { ...refusal, attempts: 2, delay: 2000 },
    ]);
    const [row] = await eventually(async () => {
      const found = await rows();
      expect(found).toMatchObject([{ last_error: expect.stringContaining(unique('missing')) }]);
      expect(found[0].attempts).toBeGreaterThanOrEqual(2);
      return found;
    });
    expect(row.next_attempt_at - row.written_at).toBeGreaterThanOrEqual(3000);
    await expect.poll(status).toMatchObject({ state: 'up', backlog: 1, refused: 1 });
    expect(logs.join('\n')).toMatch(/error: Row 1 of the outbox was not published, and is retried/);
    expect(logs.join('\n')).not.toContain('secret payload');

    await (await broker.channel()).assertQueue(unique('missing'));
    expect((await broker.take(unique('missing'))).properties.messageId).toBe(messageId);
    await expect.poll(rows).toEqual([]);
  });

  it('is kept whatever the cause, and waits a minute at most', async () => {
    const config = { queues: { orders: {}, full: { maxLength: 0, overflow: 'reject-publish' as const } } };
    const { outbox, pool, broker, events, select } = await startOutbox({ config });
    await transaction(pool, async (tx) => {
      await outbox.send(tx, 'full', 1);
      await outbox.publish(tx, unique('no exchange'), 'key', 2);
      await outbox.send(tx, unique('no queue'), 3, { delay: '1h' });
      for (const payload of [4, 5, 'good']) await outbox.send(tx, 'orders', payload);
      await tx.query('UPDATE warren_outbox SET format = 99 WHERE id = 4');
      await tx.query(`UPDATE warren_outbox SET properties = '"edited"' WHERE id = 5`);
      await tx.query('UPDATE warren_outbox SET attempts = 5000');
    });

    expect((await broker.take(unique('orders'))).json).toBe('good');
    await expect
      .poll(() => select('SELECT id::int, attempts FROM warren_outbox ORDER BY id'))
      .toEqual([1, 2, 3, 4, 5].map((id) => ({ id, attempts: 5001 })));
    expect(events).toMatchObject([
      { delay: 60_000, error: { code: 'REFUSED' } },
      { error: { code: 'REFUSED' } },
      { error: { code: 'UNROUTABLE' } },
      { reason: expect.stringContaining('format 99') },
      { error: { code: 'INVALID_MESSAGE' } },
    ]);
  });
});
