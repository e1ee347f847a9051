import { RabbitConsumers } from 'nestjs-warren';
import { outboxSql } from 'nestjs-warren/outbox';
import { escapeIdentifier } from 'pg';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { OutboxFeature } from '../../../src/outbox/outbox-feature.js';
import { DueMessageMover } from '../../../src/outbox/schedules/due-message-mover.js';
import { tryRelayLock } from '../../../src/outbox/relay-lock.js';
import { deferred } from '../../../src/util/async.js';
import { startProxy, testPrefix, unique } from '../../support/index.js';
import { range, transaction, usePostgres } from '../../support/postgres.js';

const { startOutbox, openPool } = usePostgres();

type Started = Awaited<ReturnType<typeof startOutbox>>;

const config = { queues: { orders: {}, silent: {} }, publish: { timeout: '1h' } };

describe('a row that gets no confirm', () => {
  /** The broker gets each message, but the relay hears of those for `silent` only when the test says so. */
  async function startWithSilentQueue() {
    const started = await startOutbox({ config, outbox: { pollInterval: '1h' } });
    const { transport } = started.app.get(OutboxFeature)['runtime'];
    const publish = transport.publish.bind(transport);
    const answer = deferred();
    onTestFinished(() => answer.resolve());
    vi.spyOn(transport, 'publish').mockImplementation(async (prepared, limits) => {
      await publish(prepared, limits);
      if (prepared.message.routingKey === unique('silent')) await answer.promise;
    });
    await started.commit('silent', 'first');
    await started.broker.take(unique('silent'));
    for (const payload of range(2)) {
      await started.commit('orders', payload);
      expect((await started.broker.take(unique('orders'))).json).toBe(payload);
    }
    await expect.poll(started.rows).toMatchObject([{ id: '1', attempts: 0 }]);
    return { ...started, answer };
  }

  it('holds up no other queue, and is deleted without a second copy when its confirm comes', async () => {
    const { answer, rows, broker, events } = await startWithSilentQueue();
    answer.resolve();
    await expect.poll(rows).toEqual([]);
    expect(await broker.count(unique('silent'))).toBe(0);
    expect(events).toEqual([]);
  });

  it('counts as refused when its publish fails, and is tried again', async () => {
    const { answer, events, broker } = await startWithSilentQueue();
    answer.reject(new Error('no confirm'));
    await expect.poll(() => events[0]).toMatchObject({ row: '1', attempts: 1, reason: 'no confirm' });
    expect((await broker.take(unique('silent'))).json).toBe('first');
  });

  it('is sent again in order with the rows after it, if the broker is lost', async () => {
    const proxy = await startProxy();
    const connection = { url: proxy.url, heartbeat: 0 };
    const { commit, broker, rows, events, rabbit, app } = await startOutbox({
      config: { ...config, connection },
    });
    await rabbit.send('orders', 'opens the channel');
    await broker.take(unique('orders'));
    proxy.swallow('toClient');
    await commit('orders', 1);
    await broker.take(unique('orders'));
    await commit('silent', 2);
    await commit('orders', 3);
    await broker.take(unique('orders'));

    proxy.refuse();
    proxy.cut();
    const { transport } = app.get(OutboxFeature)['runtime'];
    await expect.poll(() => transport.status().map(({ state }) => state)).not.toContain('up');
    expect(await rows()).toHaveLength(3);
    proxy.heal();

    expect((await broker.takeMany(unique('orders'), 2)).map(({ json }) => json)).toEqual([1, 3]);
    await expect.poll(rows).toEqual([]);
    expect(events).toEqual([]);
  });
});

describe('a burst of due messages', () => {
  async function writeBurst(size: number) {
    const writer = await startOutbox({ outbox: { relay: false } });
    await writer.outbox.send(writer.pool, 'orders', 0, { scheduleId: '0' });
    await writer.select(`
      INSERT INTO warren_outbox_schedules (schedule_id, exchange, routing_key, mandatory, properties, body, due_at)
      SELECT n, exchange, routing_key, mandatory, properties, convert_to(n::text, 'UTF8'), due_at
      FROM warren_outbox_schedules, generate_series(1, ${size - 1}) AS n ORDER BY n`);
    return writer;
  }

  const count = async ({ select }: Started, table: string) =>
    (await select(`SELECT count(*)::int FROM ${table}`))[0].count;

  it('enters the outbox only as fast as it leaves, so a later row does not wait for all of it', async () => {
    const writer = await writeBurst(4000);
    await transaction(writer.pool, async (tx) => {
      await tryRelayLock(tx, 'warren_outbox');
      await tx.query('SET LOCAL idle_in_transaction_session_timeout = 0');
      const polls = vi.spyOn(DueMessageMover.prototype, 'run');
      onTestFinished(() => polls.mockRestore());
      await startOutbox();
      await expect.poll(() => polls.mock.settledResults.length).toBeGreaterThan(8);
      expect(await count(writer, 'warren_outbox')).toBe(2000);
    });
    await expect.poll(() => writer.broker.count(unique('orders'))).toBe(4000);
  });

  it('keeps its order when one instance is slow to move its part', async () => {
    const writer = await writeBurst(1010);
    await writer.select(`
      CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NEW; END';
      CREATE TRIGGER wait BEFORE INSERT ON warren_outbox FOR EACH ROW WHEN (NEW.body = '0') EXECUTE FUNCTION wait()`);
    await transaction(writer.pool, async (tx) => {
      await tx.query('SELECT pg_advisory_xact_lock(1)');
      await Promise.all([startOutbox(), startOutbox()]);
      await expect.poll(() => writer.select('SELECT FROM pg_locks WHERE NOT granted')).toHaveLength(2);
    });
    const received: unknown[] = [];
    await writer.app.get(RabbitConsumers).subscribe('orders', (payload) => void received.push(payload));
    await expect.poll(() => received.length).toBe(1010);
    expect(received).toEqual(range(1010));
  });
});

describe('the schedule tables', () => {
  it('are looked for twice a minute, because a message that is due later sends no NOTIFY', async () => {
    const { app } = await startOutbox({ outbox: { relay: false } });
    const options = { pollInterval: 3_600_000, isVirtualTime: false, brokerIsUp: () => true, onMoved() {} };
    const mover = new DueMessageMover(app.get(OutboxFeature).schedules, options);
    expect(await mover.run(new AbortController().signal)).toBe(30_000);
  });

  it('do not stop another instance from starting while a transaction creates them', async () => {
    const { outbox } = await startOutbox({ outbox: { pool: openPool({ max: 1 }) } });
    await outbox.transaction(async (tx) => {
      await outbox.send(tx, 'orders', 1, { scheduleId: 'a', delay: '1h' });
      expect((await startOutbox()).status()).toMatchObject({ state: 'up' });
    });
  });

  it('refuse a message if they have another format, because nothing would send it', async () => {
    const schema = testPrefix();
    await openPool().query(`CREATE SCHEMA ${escapeIdentifier(schema)};
      ${outboxSql({ schema, step: 2 })} ALTER TABLE warren_outbox_schedules ALTER format SET DEFAULT 2`);
    const { outbox, pool } = await startOutbox();
    await expect(outbox.send(pool, 'orders', 1, { scheduleId: 'a' })).rejects.toMatchObject({
      code: 'TOPOLOGY_MISMATCH',
      message: expect.stringContaining('has format 2'),
    });
  });
});
