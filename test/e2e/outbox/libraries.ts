// How each database library opens a transaction and saves an order. A test also type-checks this file.
import { EntitySchema as MikroSchema, MikroORM } from '@mikro-orm/postgresql';
import { drizzle } from 'drizzle-orm/node-postgres';
import { pgTable, text } from 'drizzle-orm/pg-core';
import createKnex from 'knex';
import { CamelCasePlugin, Kysely, PostgresDialect } from 'kysely';
import {
  fromDrizzle,
  fromKnex,
  fromKysely,
  fromMikroOrm,
  fromSequelize,
  type SqlTransaction,
} from 'nestjs-warren/outbox';
import type { Pool } from 'pg';
import { DataTypes, Sequelize } from 'sequelize';
import { DataSource, EntitySchema } from 'typeorm';
import type { PostgresDriver } from 'typeorm/driver/postgres/PostgresDriver.js';
import { onTestFinished } from 'vitest';

interface OpenTransaction {
  tx: SqlTransaction;
  /** The library's own transaction object. */
  bare: unknown;
  /** Stores an order in the library's own way. */
  save: (id: string) => unknown;
}

interface Library {
  /** The library's `pg` pool, if the module can share it. */
  pool?: Pool;
  /** The library's main object, which is not a transaction. */
  client: unknown;
  adapt?: (transaction: never) => SqlTransaction;
  transaction(work: (open: OpenTransaction) => Promise<void>): Promise<unknown>;
}

/** `pool` has `schema` on its search path. */
export type OpenLibrary = (database: { url: string; schema: string; pool: Pool }) => Promise<Library>;

export const LIBRARIES: Record<string, OpenLibrary> = {
  async TypeORM({ url, schema }) {
    const columns = { id: { type: 'text', primary: true } } as const;
    const Order = new EntitySchema<{ id: string }>({ name: 'orders', columns });
    const client = await new DataSource({ type: 'postgres', url, schema, entities: [Order] }).initialize();
    onTestFinished(() => client.destroy());
    return {
      pool: (client.driver as PostgresDriver).master,
      client,
      transaction: (work) =>
        client.transaction((bare) => work({ tx: bare, bare, save: (id) => bare.insert(Order, { id }) })),
    };
  },

  async Drizzle({ pool }) {
    const orders = pgTable('orders', { id: text() });
    const client = drizzle(pool, { schema: { orders } });
    return {
      pool,
      client,
      adapt: fromDrizzle,
      transaction: (work) =>
        client.transaction((bare) =>
          work({ tx: fromDrizzle(bare), bare, save: (id) => bare.insert(orders).values({ id }) }),
        ),
    };
  },

  async Kysely({ pool }) {
    const dialect = new PostgresDialect({ pool });
    const client = new Kysely<{ orders: { id: string } }>({ dialect, plugins: [new CamelCasePlugin()] });
    return {
      pool,
      client,
      adapt: fromKysely,
      transaction: (work) =>
        client.transaction().execute((bare) => {
          const save = (id: string) => bare.insertInto('orders').values({ id }).execute();
          return work({ tx: fromKysely(bare), bare, save });
        }),
    };
  },

  async Knex({ url, schema }) {
    const client = createKnex({ client: 'pg', connection: url, searchPath: [schema] });
    onTestFinished(() => client.destroy());
    return {
      client,
      adapt: fromKnex,
      transaction: (work) =>
        client.transaction((bare) =>
          work({ tx: fromKnex(bare), bare, save: (id) => bare('orders').insert({ id }) }),
        ),
    };
  },

  async Sequelize({ url, schema }) {
    const client = new Sequelize(url, { logging: false });
    onTestFinished(() => client.close());
    const columns = { id: { type: DataTypes.TEXT, primaryKey: true } };
    const Order = client.define('orders', columns, { schema, timestamps: false });
    return {
      client,
      adapt: (transaction) => fromSequelize(client, transaction),
      transaction: (work) =>
        client.transaction((bare) => {
          const save = (id: string) => Order.create({ id }, { transaction: bare });
          return work({ tx: fromSequelize(client, bare), bare, save });
        }),
    };
  },

  async MikroORM({ url, schema }) {
    const properties = { id: { type: 'text', primary: true } } as const;
    const Order = new MikroSchema<{ id: string }>({ name: 'orders', properties });
    const orm = await MikroORM.init({ clientUrl: url, schema, entities: [Order] });
    onTestFinished(() => orm.close());
    return {
      client: orm.em,
      adapt: fromMikroOrm,
      transaction: (work) =>
        orm.em
          .fork()
          .transactional((bare) =>
            work({ tx: fromMikroOrm(bare), bare, save: (id) => bare.insert(Order, { id }) }),
          ),
    };
  },
};
