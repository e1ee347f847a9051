import type { Pool, PoolClient } from 'pg';
import { ignore, unlessAborted } from '../util/async.js';
import { RabbitError } from '../util/errors.js';
import { hasMethods, libraryToAdapt } from './known-libraries.js';
import { acquireClient, DATABASE_TIMEOUT, withDatabaseTimeout } from './pool.js';

/**
 * Begins a transaction that forces index scans. A table used as a queue swings between empty and huge, so its stale
 * statistics would make PostgreSQL's planner scan the whole table for each batch.
 */
export const BEGIN_WITH_INDEX_SCANS =
  'BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off';

/** An open PostgreSQL transaction, such as a `pg` client after `BEGIN`, a TypeORM `EntityManager` or `fromPrisma(tx)`. */
export interface SqlTransaction {
  /** Runs one statement with `$1`-style parameters, and resolves to its rows or to `{ rows }`. */
  query(text: string, values: unknown[]): PromiseLike<unknown>;
}

export function checkTransaction(tx: SqlTransaction): void {
  const library = libraryToAdapt(tx);
  if (library) {
    throw new RabbitError(
      'INVALID_MESSAGE',
      `A ${library.name} transaction needs its adapter: pass ${library.call}, from 'nestjs-warren/outbox'.`,
    );
  }
  if (hasMethods(tx, 'query')) return;
  throw new RabbitError(
    'INVALID_MESSAGE',
    'The first argument must be the open database transaction: an object with query(text, values).',
  );
}

/**
 * Runs one statement in the app's transaction, and resolves to its rows. Libraries differ in how they convert values, so
 * cast each parameter (`$1::text`, `$2::float8`), pass only strings, numbers, booleans, Buffers and null, and select
 * each column as text.
 */
export async function queryRows<Row>(tx: SqlTransaction, text: string, values: unknown[]): Promise<Row[]> {
  const result = await tx.query(text, values);
  const rows: unknown = Array.isArray(result) ? result : (result as { rows?: unknown } | undefined)?.rows;
  if (!Array.isArray(rows)) throw unreadableResult();
  const [first, second]: unknown[] = rows;
  if (!Array.isArray(first) || first.some((value) => typeof value !== 'object')) return rows as Row[];
  // TypeORM answers an UPDATE or a DELETE with [rows, count].
  if (typeof second === 'number') return first as Row[];
  throw unreadableResult();
}

export function unreadableResult(): TypeError {
  return new TypeError('tx.query() must resolve to the rows, or to { rows }.');
}

/** Runs `work` in a transaction and commits it. Rolls back if `work` throws, or as soon as `signal` aborts. */
export async function inTransaction<T>(
  pool: Pool,
  { begin, signal }: { readonly begin: string; readonly signal: AbortSignal },
  work: (client: PoolClient) => T | Promise<T>,
): Promise<T> {
  const { client, release } = await acquireClient(pool, signal);
  let hasEnded = false;
  const transact = async (): Promise<T> => {
    try {
      await client.query(begin);
      const result = await work(client);
      // Do not COMMIT after an abort: the connection has been released, and other code may be using it.
      signal.throwIfAborted();
      // After a failed statement, PostgreSQL answers COMMIT with a rollback, and no error.
      if ((await client.query('COMMIT')).command !== 'COMMIT') {
        throw new Error('The transaction was rolled back: a statement failed, and its error was caught.');
      }
      hasEnded = true;
      return result;
    } catch (error) {
      if (!signal.aborted) await client.query('ROLLBACK').then(() => (hasEnded = true), ignore);
      throw error;
    }
  };
  return unlessAborted(transact(), signal).finally(() => release(hasEnded));
}

/** Like `inTransaction`, for background work: it also rolls back after `timeout` ms. */
export function inTimedTransaction<T>(
  pool: Pool,
  options: { readonly begin: string; readonly timeout?: number; readonly signal?: AbortSignal },
  work: (client: PoolClient, signal: AbortSignal) => Promise<T>,
): Promise<T> {
  return withDatabaseTimeout(options.timeout ?? DATABASE_TIMEOUT, options.signal, (signal) =>
    inTransaction(pool, { begin: options.begin, signal }, (client) => work(client, signal)),
  );
}
