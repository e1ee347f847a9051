import { CompiledQuery, Kysely, PostgresDialect, type Transaction } from 'kysely';
import { RabbitConsumers } from 'nestjs-warren';
import type { SqlTransaction } from 'nestjs-warren/outbox';
import { types, type Pool } from 'pg';
import { DataSource, EntitySchema } from 'typeorm';
import type { PostgresDriver } from 'typeorm/driver/postgres/PostgresDriver.js';
import { describe, expect, it, onTestFinished } from 'vitest';
import { testPrefix, unique } from '../../support/index.js';
import { usePostgres } from '../../support/postgres.js';

const { startOutbox, openPool, server } = usePostgres();

interface Library {
  pool: Pool;
  /** Runs `work` in one of the library's transactions. `save` stores an order in the library's own way. */
  transaction(
    work: (tx: SqlTransaction, save: (id: string) => Promise<unknown>) => Promise<void>,
  ): Promise<void>;
}

async function typeOrm(): Promise<Library> {
  const Order = new EntitySchema<{ id: string }>({
    name: 'orders',
    columns: { id: { type: 'text', primary: true } },
  });
  const source = new DataSource({
    type: 'postgres',
    url: server().url,
    schema: testPrefix(),
    entities: [Order],
  });
  await source.initialize();
  onTestFinished(() => source.destroy());
  return {
    pool: (source.driver as PostgresDriver).master,
    transaction: (work) =>
      source.transaction((manager) => work(manager, (id) => manager.insert(Order, { id }))),
  };
}

async function kysely(): Promise<Library> {
  const pool = openPool();
  const db = new Kysely<{ orders: { id: string } }>({ dialect: new PostgresDialect({ pool }) });
  const sqlOf = <Tables>(trx: Transaction<Tables>): SqlTransaction => ({
    query: (text, values) => trx.executeQuery(CompiledQuery.raw(text, values)),
  });
  return {
    pool,
    transaction: (work) =>
      db
        .transaction()
        .execute((trx) => work(sqlOf(trx), (id) => trx.insertInto('orders').values({ id }).execute())),
  };
}

describe.each([
  ['TypeORM', typeOrm],
  ['Kysely', kysely],
])('with %s', (_, open) => {
  it('an order, its message and its inbox id commit together or not at all', async () => {
    const library = await open();
    const config = { queues: { commands: { concurrency: 1, retry: { delays: [10] } }, orders: {} } };
    const { app, inbox, outbox, rabbit, broker } = await startOutbox({
      config,
      outbox: { pool: library.pool },
    });
    const own = openPool();
    await own.query('CREATE TABLE orders (id text)');
    let handled = 0;
    await app.get(RabbitConsumers).subscribe('commands', async (_payload, ctx) => {
      await library.transaction(async (tx, save) => {
        if (!(await inbox.record(tx, ctx))) return;
        await save(`attempt ${ctx.attempt}`);
        await outbox.send(tx, 'orders', Buffer.from([0, ctx.attempt]), { delay: 1, headers: { a: [1] } });
        if (ctx.attempt === 1) throw new Error('Not yet');
      });
      handled++;
    });

    for (const count of [1, 2]) {
      await rabbit.send('commands', {}, { messageId: 'same' });
      await expect.poll(() => handled).toBe(count);
    }

    expect((await own.query('SELECT id FROM orders')).rows).toEqual([{ id: 'attempt 2' }]);
    expect(await broker.take(unique('orders'))).toMatchObject({
      content: Buffer.from([0, 2]),
      headers: { a: [1] },
    });
    await expect.poll(async () => (await own.query('SELECT FROM warren_outbox')).rowCount).toBe(0);
    expect(await broker.count(unique('orders'))).toBe(0);
  });
});

it("is not misled by an app's own parsers for big numbers and JSON", async () => {
  const { INT8, NUMERIC, JSON } = types.builtins;
  const getTypeParser = (oid: number) =>
    [INT8, NUMERIC, JSON].includes(oid) ? () => 'garbled' : types.getTypeParser(oid);
  const { commit, broker, rows, status } = await startOutbox({
    outbox: { pool: openPool({ types: { getTypeParser } }) },
  });
  await commit('orders', 1);
  await commit(unique('missing'), 2);
  expect((await broker.take(unique('orders'))).json).toBe(1);
  await expect.poll(rows).toHaveLength(1);
  await expect.poll(status).toMatchObject({ backlog: 1, refused: 1 });
});
