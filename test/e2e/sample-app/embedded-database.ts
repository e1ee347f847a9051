import { PGlite } from '@electric-sql/pglite';
import { createPgConfig } from '@electric-sql/pglite/node-postgres';
import { Pool } from 'pg';
import { afterAll, beforeAll } from 'vitest';

/**
 * Starts one PGlite per file, because a start takes seconds. The returned function empties it and creates a new
 * pool.
 */
export function useEmbeddedDatabase() {
  let database: PGlite;
  beforeAll(async () => void (database = await PGlite.create()), 240_000);
  afterAll(() => database.close());
  return async () => {
    await database.exec('DROP SCHEMA public CASCADE; CREATE SCHEMA public');
    return new Pool(createPgConfig(database));
  };
}
