import { Injectable, Module } from '@nestjs/common';
import { getRabbitToken, RabbitConsumers, RabbitModule } from 'nestjs-warren';
import { Outbox, OutboxModule, outboxSql } from 'nestjs-warren/outbox';
import { Client, escapeIdentifier, Pool } from 'pg';
import { describe, expect, it } from 'vitest';
import { deferred } from '../../../src/util/async.js';
import {
  bootApp,
  observe,
  startApp,
  startProxy,
  testConfig,
  testPrefix,
  unique,
} from '../../support/index.js';
import { range, usePostgres } from '../../support/postgres.js';

const { startOutbox, openPool, server } = usePostgres();

const failure = (code: string, text: string) => ({ code, message: expect.stringContaining(text) });
const ownSchema = () => escapeIdentifier(testPrefix());

function urlWith(parts: Partial<URL>) {
  return Object.assign(new URL(server().url), parts).href;
}

describe('the tables', () => {
  it('are made once when several instances start together, at any default isolation', async () => {
    const options = '-c default_transaction_isolation=serializable';
    const [app] = await Promise.all(
      range(4).map(() => startOutbox({ outbox: { pool: openPool({ options }) } })),
    );
    expect(await app!.select('SELECT FROM pg_indexes WHERE schemaname = $1', [testPrefix()])).toHaveLength(4);
  });

  it('take their names as they are written', async () => {
    const names = {
      schema: `${testPrefix()} "S"; --`,
      outboxTable: "Out'box $1 \\",
      inboxTable: 'é'.repeat(31),
    };
    const { commit, broker, select } = await startOutbox({ outbox: { ...names, pollInterval: '1h' } });
    await commit('orders', 1);
    expect((await broker.take(unique('orders'))).json).toBe(1);
    expect(
      await select('SELECT tablename FROM pg_tables WHERE schemaname = $1 ORDER BY 1', [names.schema]),
    ).toEqual([{ tablename: names.outboxTable }, { tablename: names.inboxTable }]);
    await startOutbox({ outbox: names });
  });

  it('can come from the exported SQL, for a user who may only read and write them', async () => {
    await openPool().query(`
      CREATE SCHEMA ${ownSchema()}; ${outboxSql({ schema: testPrefix() })}
      CREATE ROLE shop LOGIN PASSWORD 'shop'; GRANT USAGE ON SCHEMA ${ownSchema()} TO shop;
      GRANT SELECT, INSERT, UPDATE, DELETE ON warren_outbox, warren_inbox TO shop`);
    const pool = openPool({ connectionString: urlWith({ username: 'shop', password: 'shop' }) });
    const { commit, broker, rows, logs } = await startOutbox({ outbox: { pool } });
    await commit('orders', 1);
    expect((await broker.take(unique('orders'))).json).toBe(1);
    await expect.poll(rows).toEqual([]);
    expect(logs.join()).not.toContain('cannot use');
  });

  it("are checked after the app's own migration, with createTables: false", async () => {
    await expect(startOutbox({ outbox: { createTables: false } })).rejects.toMatchObject(
      failure('TOPOLOGY_MISMATCH', '"warren_outbox" does not exist. Create it with outboxSql()'),
    );
    const pool = openPool();
    const onModuleInit = () =>
      pool.query(`CREATE SCHEMA ${ownSchema()}; ${outboxSql({ schema: testPrefix() })}`);
    await startOutbox({
      outbox: { createTables: false },
      providers: [{ provide: 'migration', useValue: { onModuleInit } }],
    });
  });

  it.each([
    ['ALTER TABLE warren_outbox ALTER format SET DEFAULT 2', '"warren_outbox" has format 2, not 1'],
    ['ALTER TABLE warren_inbox DROP format', '"warren_inbox" has no format'],
    [
      'DROP TABLE warren_inbox; CREATE TABLE warren_inbox (format smallint DEFAULT 1) PARTITION BY HASH (format)',
      '"warren_inbox" is partitioned',
    ],
  ])('fail start-up after %s', async (change, text) => {
    const { close, select } = await startOutbox();
    await close();
    await select(change);
    await expect(startOutbox()).rejects.toMatchObject(failure('TOPOLOGY_MISMATCH', text));
  });
});

describe('format 1', () => {
  const properties =
    '{"headers":{"key":{"$base64":"AP8="},"$$ref":"x"},"contentType":"application/json","deliveryMode":2,' +
    '"priority":1,"messageId":"m-1","timestamp":1800000000}';

  it('is what a write stores', async () => {
    const { outbox, pool, select } = await startOutbox({
      outbox: { relay: false },
      middleware: { publish: [(message, next) => ((message.properties.timestamp = 1_800_000_000), next())] },
    });
    const headers = { key: Buffer.from([0, 255]), $ref: 'x' };
    await outbox.send(pool, 'orders', { a: 1 }, { headers, priority: 1, messageId: 'm-1', delay: '1h' });

    const [row] = await select('SELECT *, properties::text FROM warren_outbox');
    expect(row).toEqual({
      id: '1',
      format: 1,
      exchange: '',
      routing_key: unique('orders'),
      mandatory: true,
      properties,
      body: Buffer.from('{"a":1}'),
      written_at: expect.any(Date),
      deliver_at: expect.any(Date),
      attempts: 0,
      next_attempt_at: expect.any(Date),
      last_error: null,
    });
    expect(Math.round((row.deliver_at - row.written_at) / 60_000)).toBe(60);
  });

  it('is what the relay reads', async () => {
    const { select, broker } = await startOutbox();
    await select(
      "INSERT INTO warren_outbox (exchange, routing_key, mandatory, properties, body) VALUES ('', $1, true, $2, '7')",
      [unique('orders'), properties],
    );
    expect(await broker.take(unique('orders'))).toMatchObject({
      json: 7,
      headers: { key: Buffer.from([0, 255]), $ref: 'x' },
      properties: { messageId: 'm-1', priority: 1, timestamp: 1_800_000_000, deliveryMode: 2 },
    });
  });
});

describe('start-up', () => {
  it('names a wrong password, and does not show it', async () => {
    const pool = openPool({ connectionString: urlWith({ password: 'not-the-secret' }) });
    const error = await startOutbox({ outbox: { pool } }).catch((thrown) => thrown);
    expect(error).toMatchObject(failure('ACCESS_REFUSED', 'password authentication failed'));
    expect(error.stack).not.toContain('not-the-secret');
  });

  it('gives up on a silent database at connection.connectTimeout', async () => {
    const pool = openPool({ connectionString: (await silentDatabase()).url, connectionTimeoutMillis: 1000 });
    const config = { connection: { connectTimeout: '200ms' } };
    await expect(startOutbox({ config, outbox: { pool } })).rejects.toMatchObject(
      failure('CONNECTION_FAILED', 'within 200 ms'),
    );
  });

  it.each<[object, string]>([
    [{ pool: new Client() }, 'pool: is not a Pool'],
    [{ retention: 'a week' }, 'retention: is not a duration'],
    [{ pollInterval: 0 }, 'pollInterval: is out of range'],
    [{ pollIntervall: '1s' }, 'did you mean "pollInterval"?'],
    [{ schema: 'x'.repeat(64) }, 'schema: is not a valid name'],
    [{ inboxTable: 'warren_outbox' }, 'are the same'],
    [{ connection: 'billing' }, 'uses the connection "billing"'],
  ])('refuses bad options: %#', async (outbox, text) => {
    await expect(startOutbox({ outbox })).rejects.toMatchObject(failure('INVALID_CONFIG', text));
  });

  it('needs RabbitModule, and one import of its own', async () => {
    const module = () => OutboxModule.forRoot({ pool: openPool(), schema: testPrefix() });
    await expect(bootApp({ imports: [module()] })).rejects.toMatchObject(
      failure('INVALID_CONFIG', 'needs RabbitModule.forRoot'),
    );
    await expect(startApp({ imports: [module(), module()] })).rejects.toMatchObject(
      failure('INVALID_CONFIG', 'imported twice'),
    );
  });
});

describe('the module', () => {
  /** As an app would have it: a module that owns the pool, and ends it in the first shutdown phase. */
  function appOwningItsPool(pool: Pool, config: object) {
    @Injectable()
    class Seeder {
      constructor(private readonly outbox: Outbox) {}
      onModuleInit = () => this.outbox.send(pool, 'orders', 'from a hook');
    }
    @Module({ providers: [{ provide: Pool, useValue: pool }, Seeder], exports: [Pool] })
    class DatabaseModule {
      onModuleDestroy = () => pool.end();
    }
    const outbox = OutboxModule.forRootAsync({
      connection: 'billing',
      imports: [DatabaseModule],
      inject: [Pool],
      useFactory: (injected: Pool) => ({
        pool: injected,
        schema: testPrefix(),
        pollInterval: '1h',
        listen: false,
      }),
    });
    return bootApp({
      imports: [outbox, RabbitModule.forRoot({ name: 'billing', config: testConfig(config) })],
    });
  }

  it('relays what a handler writes during shutdown, and lets go of the pool before its owner ends it', async () => {
    const pool = openPool();
    const { app, close, logs } = await appOwningItsPool(pool, { queues: { orders: {}, events: {} } });
    const [started, gate] = [deferred(), deferred()];
    await app
      .get<RabbitConsumers>(getRabbitToken('billing', RabbitConsumers))
      .subscribe('orders', async (payload) => {
        started.resolve();
        await gate.promise;
        await app.get(Outbox).send(pool, 'events', payload);
      });
    await started.promise;

    const closing = close();
    const broker = await observe();
    await expect.poll(() => broker.consumers(unique('orders'))).toBe(0);
    gate.resolve();
    await closing;

    expect((await broker.get(unique('events')))?.json).toBe('from a hook');
    expect(pool.ended).toBe(true);
    expect(logs.filter((line) => /^(warn|error)/.test(line))).toEqual([]);
  });

  it('shuts down by shutdown.timeout when the database is silent, and holds no connection', async () => {
    const proxy = await startProxy(server().url);
    const pool = openPool({ connectionString: proxy.url, connectionTimeoutMillis: 2000 });
    const { close } = await startOutbox({ config: { shutdown: { timeout: '100ms' } }, outbox: { pool } });
    proxy.stall();
    await close();
    proxy.heal();
    await pool.end();
    expect(pool.totalCount).toBe(0);
  });
});

async function silentDatabase() {
  const proxy = await startProxy(server().url);
  proxy.stall();
  return proxy;
}
