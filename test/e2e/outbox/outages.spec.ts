import { Socket } from 'node:net';
import { describe, expect, it } from 'vitest';
import { startProxy, unique } from '../../support/index.js';
import { transaction, usePostgres } from '../../support/postgres.js';

const { startOutbox, openPool, server } = usePostgres();

/** What PostgreSQL sends to each of its connections as it shuts down. */
const FATAL = Buffer.from('E\0\0\0\x21SFATAL\0C57P01\0Mterminating.\0\0');

describe('in an outage', () => {
  it('a row stays until its confirm, and keeps its place and its id', async () => {
    const proxy = await startProxy();
    const config = { connection: { url: proxy.url }, publish: { timeout: '5s' }, queues: { orders: {} } };
    const { commit, broker, rows, select, events, rabbit } = await startOutbox({ config });
    await rabbit.send('orders', 'opens the channel', { timeout: '20s' });
    await broker.take(unique('orders'));

    proxy.swallow('toClient');
    const [first] = await commit('orders', 'unconfirmed');
    expect((await broker.take(unique('orders'))).properties.messageId).toBe(first);
    proxy.refuse();
    proxy.cut();
    const [second] = await commit('orders', 'written in the outage');
    // The relay lets go at the deadline of its publish.
    await expect
      .poll(() => select('SELECT attempts FROM warren_outbox FOR UPDATE SKIP LOCKED'))
      .toHaveLength(2);
    expect(await rows()).toMatchObject([{ attempts: 0 }, { attempts: 0 }]);
    proxy.heal();

    const resent = await broker.takeMany(unique('orders'), 2);
    expect(resent.map(({ properties }) => properties.messageId)).toEqual([first, second]);
    await expect.poll(rows).toEqual([]);
    expect(events).toEqual([]);
  });

  it('the monitor shows the backlog and the age of its oldest row', async () => {
    const { commit, status, select } = await startOutbox({ outbox: { relay: false } });
    expect(status()).toEqual({ connection: 'default', state: 'up', backlog: 0, refused: 0, oldestAge: 0 });
    await commit('orders', 1, 2, 3);
    await select("UPDATE warren_outbox SET written_at = written_at - interval '1 hour' WHERE id = 2");
    await expect.poll(() => Math.floor(status().oldestAge / 3_600_000)).toBe(1);
    expect(status()).toMatchObject({ backlog: 3, refused: 0 });

    await startOutbox();
    await expect.poll(status).toMatchObject({ backlog: 0, oldestAge: 0 });
  });

  it('the monitor goes on counting after a count that had to wait', async () => {
    const { commit, pool, select, status } = await startOutbox({ outbox: { relay: false } });
    await transaction(pool, async (tx) => {
      await tx.query('LOCK warren_outbox');
      await expect
        .poll(() => select("SELECT FROM pg_locks WHERE NOT granted AND waitstart < now() - interval '0.5 s'"))
        .toHaveLength(1);
    });
    for (const backlog of [1, 2]) {
      await commit('orders', backlog);
      await expect.poll(status).toMatchObject({ backlog });
    }
  });

  it('a connection that is ended in the packet that opens it fails its own transaction, and no more', async () => {
    let isDoomed = false;
    const pool = openPool({
      maxUses: 1,
      stream() {
        const socket = new Socket();
        const emit = socket.emit.bind(socket);
        socket.emit = (event: string, ...args: any[]) => {
          const isLastOfHandshake = event === 'data' && args[0].includes('server_version');
          return emit(event, ...(isDoomed && isLastOfHandshake ? [Buffer.concat([args[0], FATAL])] : args));
        };
        return socket;
      },
    });
    const { outbox, broker } = await startOutbox({ outbox: { pool } });
    const send = (payload: string) => outbox.transaction((tx) => outbox.send(tx, 'orders', payload));

    isDoomed = true;
    await expect(send('lost')).rejects.toThrow('not queryable');
    isDoomed = false;

    await send('afterwards');
    expect((await broker.take(unique('orders'))).json).toBe('afterwards');
  });

  it('a crash of the database is reported once, and the relay comes back by itself', async () => {
    const { commit, broker, status, events, logs } = await startOutbox();
    await server().kill();
    await expect
      .poll(status)
      .toMatchObject({ state: 'down', reason: expect.stringContaining('ECONNREFUSED') });
    await server().restart();

    await expect.poll(status).toMatchObject({ state: 'up' });
    await commit('orders', 'afterwards');
    expect((await broker.take(unique('orders'))).json).toBe('afterwards');
    expect(events.map(({ type }) => type)).toEqual(['outbox.down', 'outbox.up']);
    expect(logs.join('\n')).not.toContain(new URL(server().url).password);
  });
});
