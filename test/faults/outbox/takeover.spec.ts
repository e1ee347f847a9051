import { describe, expect, it } from 'vitest';
import { startProxy, testPrefix, unique } from '../../support/index.js';
import { transaction, usePostgres } from '../../support/postgres.js';
import { runProgram } from '../programs/run.js';

const { startOutbox, server } = usePostgres();

/** No relay here polls or times out, so a takeover can only come from the lock. */
async function startFirstRelay() {
  const writer = await startOutbox({ outbox: { relay: false, pollInterval: '1h' } });
  const proxy = await startProxy();
  const first = runProgram(['outbox-relay', server().url, testPrefix()], {
    connection: { url: proxy.url, heartbeat: 0 },
    publish: { timeout: '1h' },
    queues: { orders: {}, 'warm-up': {} },
  });
  await first.prints(/ready/);
  const lockHolders = (condition = 'true') =>
    writer.select(`SELECT pid FROM pg_locks JOIN pg_stat_activity USING (pid)
      WHERE locktype = 'advisory' AND objid = 'warren_outbox'::regclass AND ${condition}`);
  const next = async () => (await writer.broker.take(unique('orders'))).json;
  const startSecond = () => startOutbox({ outbox: { pollInterval: '1h' } });
  return { ...writer, proxy, first, lockHolders, next, startSecond };
}

/** The first relay has sent one message and waits for its confirm. A second relay runs, and another row waits. */
async function midBatch() {
  const started = await startFirstRelay();
  started.proxy.swallow('toClient');
  await started.commit('orders', 1);
  expect(await started.next()).toBe(1);
  await started.startSecond();
  await started.commit('orders', 2);
  return started;
}

describe('another relay takes over, and keeps the order,', () => {
  it('after a kill -9, but not while the first one is alive and waits for a confirm', async () => {
    const { first, next, lockHolders, broker } = await midBatch();
    await expect.poll(() => lockHolders("xact_start < now() - interval '6 s'")).toHaveLength(1);
    expect(await broker.count(unique('orders'))).toBe(0);

    first.signal('SIGKILL');

    expect([await next(), await next()]).toEqual([1, 2]);
  });

  it('when the first one loses the broker', async () => {
    const { proxy, next, rows } = await midBatch();

    proxy.refuse();
    proxy.cut();

    expect([await next(), await next()]).toEqual([1, 2]);
    await expect.poll(rows).toEqual([]);
  });

  it('when the first one freezes, which recovers once it runs again', async () => {
    const { first, next } = await midBatch();

    first.signal('SIGSTOP');

    expect([await next(), await next()]).toEqual([1, 2]);
    first.signal('SIGCONT');
    await first.prints(/outbox\.down\noutbox\.up/);
  });

  it('when the first one freezes while PostgreSQL sends it a large batch', async () => {
    const { first, pool, outbox, next, lockHolders, startSecond } = await startFirstRelay();
    const large = 'x'.repeat(7_000_000);
    await transaction(pool, async (tx) => {
      await tx.query('LOCK warren_outbox');
      await pool.query("SELECT pg_notify('warren_outbox', $1)", [`"${testPrefix()}"."warren_outbox"`]);
      await expect.poll(() => lockHolders("wait_event = 'relation'")).toHaveLength(1);
      first.signal('SIGSTOP');
      await outbox.send(tx, 'orders', large);
      // The relay only reads rows from before its own transaction began.
      await tx.query("UPDATE warren_outbox SET next_attempt_at = now() - interval '1 hour'");
    });
    await expect.poll(() => lockHolders("wait_event = 'ClientWrite'")).toHaveLength(1);

    await startSecond();

    expect((await next()) === large).toBe(true);
  });
});
