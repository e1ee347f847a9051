import { createPgConfig } from '@electric-sql/pglite/node-postgres';
import { Module, type OnApplicationShutdown, type OnModuleInit } from '@nestjs/common';
import { Pool } from 'pg';

const SCHEMA = `
  CREATE TABLE IF NOT EXISTS coupons (
    id text PRIMARY KEY,
    percent_off integer NOT NULL,
    state text NOT NULL DEFAULT 'available',
    order_id uuid
  );
  CREATE TABLE IF NOT EXISTS orders (
    id uuid PRIMARY KEY,
    coupon_id text NOT NULL REFERENCES coupons,
    state text NOT NULL DEFAULT 'unpaid'
  );
  CREATE TABLE IF NOT EXISTS products (id text PRIMARY KEY, stock integer NOT NULL);
  CREATE TABLE IF NOT EXISTS refunds (order_id uuid PRIMARY KEY);
  INSERT INTO products VALUES ('mug', 100) ON CONFLICT DO NOTHING;
  INSERT INTO coupons VALUES ('SAVE10', 10), ('SAVE20', 20), ('SAVE30', 30) ON CONFLICT DO NOTHING`;

/** Connects to DATABASE_URL if it is set. Otherwise uses PGlite, an in-memory PostgreSQL inside this process. */
function openPool(): Pool {
  const connectionString = process.env.DATABASE_URL;
  return new Pool(connectionString ? { connectionString } : createPgConfig());
}

@Module({ providers: [{ provide: Pool, useFactory: openPool }], exports: [Pool] })
export class DatabaseModule implements OnModuleInit, OnApplicationShutdown {
  constructor(private readonly pool: Pool) {}

  async onModuleInit(): Promise<void> {
    await this.pool.query(SCHEMA);
  }

  async onApplicationShutdown(): Promise<void> {
    await this.pool.end();
  }
}
