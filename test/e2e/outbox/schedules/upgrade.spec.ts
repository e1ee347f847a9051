import { RabbitConsumers } from 'nestjs-warren';
import { type OutboxModuleOptions, outboxSql } from 'nestjs-warren/outbox';
import { escapeIdentifier } from 'pg';
import { beforeAll, describe, expect, it } from 'vitest';
import { bootApp, testConfig } from '../../../support/app.js';
import { testPrefix } from '../../../support/index.js';
import { range, usePostgres } from '../../../support/postgres.js';
import { loadReleased } from '../../../support/released.js';

const { startOutbox, openPool } = usePostgres();

let released: Awaited<ReturnType<typeof loadReleased>>;
beforeAll(async () => void (released = await loadReleased()));

const EVERY_SECOND = {
  queues: { orders: {} },
  schedules: { tick: { cron: '* * * * * *', queue: 'orders' } },
};

async function startReleased(options: Partial<OutboxModuleOptions> = {}) {
  const pool = openPool();
  const { app, close } = await bootApp({
    imports: [
      released.RabbitModule.forRoot({ config: testConfig({ queues: { orders: {} } }) }),
      released.OutboxModule.forRoot({ pool, schema: testPrefix(), pollInterval: 50, ...options }),
    ],
  });
  return { app, close, pool, outbox: app.get(released.Outbox), inbox: app.get(released.Inbox) };
}

async function collect({ app }: Awaited<ReturnType<typeof startOutbox>>) {
  const received: { payload: unknown; messageId?: string; headers: object }[] = [];
  await app
    .get(RabbitConsumers)
    .subscribe(
      'orders',
      (payload, { messageId, headers }) => void received.push({ payload, messageId, headers }),
    );
  return received;
}

describe('the first release', () => {
  it('leaves rows that are sent whole, and inbox ids that still count', async () => {
    const old = await startReleased({ relay: false });
    const headers = { $tenant: 'acme', bytes: Buffer.from([0, 255]), nested: { list: [1, 'a'] } };
    await old.outbox.send(old.pool, 'orders', { id: 1 }, { headers, messageId: 'plain' });
    await old.outbox.send(old.pool, 'orders', Buffer.from([1, 2]), { delay: 200, messageId: 'delayed' });
    const ctx: any = {
      ack() {},
      queue: 'orders',
      messageId: 'handled',
      signal: new AbortController().signal,
    };
    expect(await old.inbox.once(ctx, () => 'ran')).toBe('ran');
    await old.close();

    const current = await startOutbox({ outbox: { createTables: false } });
    const received = await collect(current);
    await expect
      .poll(() => received)
      .toMatchObject([
        { messageId: 'plain', payload: { id: 1 }, headers },
        { messageId: 'delayed', payload: Buffer.from([1, 2]) },
      ]);
    expect(await current.inbox.once(ctx, () => 'ran')).toBeUndefined();
    expect(await current.select('SELECT FROM pg_tables WHERE schemaname = $1', [testPrefix()])).toHaveLength(
      2,
    );
    expect(current.events).toEqual([]);
  });

  it('starts after the schedule tables exist, and relays beside new instances with nothing sent twice', async () => {
    const current = await startOutbox();
    await current.outbox.send(current.pool, 'orders', 'late', { scheduleId: 'late', delay: '1h' });
    const old = await startReleased();
    const received = await collect(current);
    for (const n of range(20)) {
      await old.outbox.send(old.pool, 'orders', n * 3);
      await current.outbox.send(current.pool, 'orders', n * 3 + 1);
      await current.outbox.send(current.pool, 'orders', n * 3 + 2, { scheduleId: `${n}`, delay: n });
    }
    await expect.poll(() => current.outbox.scheduled()).toMatchObject([{ scheduleId: 'late' }]);
    await expect.poll(current.rows).toEqual([]);
    await current.commit('orders', 60);
    await expect
      .poll(() => received.map(({ payload }) => Number(payload)).toSorted((a, b) => a - b))
      .toEqual(range(61));
  });

  it('relays the recurring messages of two new instances: each second once, and in order', async () => {
    await startReleased();
    const options = { config: EVERY_SECOND, outbox: { relay: false } };
    const [first] = await Promise.all([startOutbox(options), startOutbox(options)]);
    const received = await collect(first);
    await expect.poll(() => received.length).toBeGreaterThan(2);
    const times = received.map(({ messageId }) => Date.parse(messageId!.replace('tick@', '')));
    expect(times).toEqual(times.map((_, index) => times[0] + index * 1000));
  });
});

describe('with createTables: false', () => {
  async function migrate(sql: string) {
    await openPool().query(`CREATE SCHEMA IF NOT EXISTS ${escapeIdentifier(testPrefix())}; ${sql}`);
  }

  it('step 1 is the SQL of the first release', () => {
    const names = { schema: 's', outboxTable: 'o', inboxTable: 'i' };
    expect(outboxSql(names)).toBe(released.outboxSql(names));
    expect(outboxSql({ ...names, step: 1 })).toBe(released.outboxSql(names));
    expect(() => outboxSql({ step: 9 as never })).toThrow('outboxSql: step: is invalid');
  });

  it('schedules name the missing step, and work once it has run, for a user who may only read and write', async () => {
    const schema = testPrefix();
    const role = escapeIdentifier(schema);
    const grant = `GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA ${role} TO ${role}`;
    await migrate(
      `${outboxSql({ schema })}; CREATE ROLE ${role}; GRANT USAGE ON SCHEMA ${role} TO ${role}; ${grant}`,
    );
    const outbox = () => ({ createTables: false, pool: openPool({ options: `-c role=${schema}` }) });
    const missing = { code: 'TOPOLOGY_MISMATCH', message: expect.stringContaining('outboxSql({ step: 2 })') };

    await expect(startOutbox({ config: EVERY_SECOND, outbox: outbox() })).rejects.toMatchObject(missing);
    const app = await startOutbox({ outbox: outbox() });
    const schedule = () =>
      app.outbox.send(app.pool, 'orders', 1, { scheduleId: 'a', delay: '1h', messageId: 'a' });
    await expect(schedule()).rejects.toMatchObject(missing);

    await migrate(`${outboxSql({ schema, step: 2 })}; ${grant}`);
    await schedule();
    expect(await app.outbox.reschedule(app.pool, 'a', { delay: 0 })).toBe(true);
    const received = await collect(await startOutbox({ config: EVERY_SECOND, outbox: outbox() }));
    await expect
      .poll(() => received.map(({ messageId }) => messageId))
      .toEqual(expect.arrayContaining(['a', expect.stringMatching(/^tick@/)]));
    expect(app.events).toEqual([]);
  });

  it('a schedule table of another format is reported, and other messages are still sent', async () => {
    const schema = testPrefix();
    await migrate(outboxSql({ schema }) + outboxSql({ schema, step: 2 }));
    await migrate('ALTER TABLE warren_outbox_schedules ALTER format SET DEFAULT 2');
    const app = await startOutbox({ outbox: { createTables: false } });
    await expect
      .poll(app.status)
      .toMatchObject({ state: 'down', reason: expect.stringContaining('has format 2') });
    const received = await collect(app);
    await app.commit('orders', 1);
    await expect.poll(() => received).toMatchObject([{ payload: 1 }]);
  });
});
