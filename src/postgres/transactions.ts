import type { Pool, PoolClient } from 'pg';
import { systemClock } from '../util/clock.js';
import { errorMessage, RabbitError } from '../util/errors.js';
import { ignore, onAbort, sharedAbortController, unlessAborted } from '../util/async.js';

/** How long background work waits for the database. */
export const DATABASE_TIMEOUT = 30_000;

/**
 * Begins a transaction that works off the head of a table. Such a table is empty one minute and huge the next,
 * so its statistics mislead the planner into reading all of it for each batch.
 */
export const BEGIN_WITH_INDEX_SCANS =
  'BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off';

/** An open PostgreSQL transaction: a `pg` client after `BEGIN`, a TypeORM `EntityManager`, or the like. */
export interface SqlTransaction {
  /** Runs one statement with `$1`-style parameters, and resolves to its rows or to `{ rows }`. */
  query(text: string, values: unknown[]): PromiseLike<unknown>;
}

export function checkTransaction(tx: SqlTransaction): void {
  if (typeof (tx as Partial<SqlTransaction> | undefined)?.query === 'function') return;
  throw new RabbitError(
    'INVALID_MESSAGE',
    'The first argument must be the open database transaction: an object with query(text, values).',
  );
}

/** A connection of the pool, on loan. */
export interface PooledClient {
  readonly client: PoolClient;
  /** Hands the connection back. One that is not `clean` is closed, which ends whatever it was doing. */
  release(clean: boolean): void;
}

export async function acquireClient(
  pool: Pool,
  signal: AbortSignal,
  onLost: () => void = ignore,
): Promise<PooledClient> {
  const lending = new Promise<PooledClient>((resolve, reject) => {
    // The pool does not listen to a client that it has lent, and an error that nobody hears ends the process. One
    // can come in the packet that opens the connection, before the pool's promise would have resolved.
    pool.connect((error, client) => {
      if (!client) return reject(error);
      client.on('error', onLost);
      resolve({
        client,
        release(clean: boolean): void {
          client.off('error', onLost);
          client.release(!clean);
        },
      });
    });
  });
  return unlessAborted(lending, signal).catch((error: unknown) => {
    lending.then((late) => late.release(true), ignore);
    throw error;
  });
}

/** Commits what `work` does. Rolls back if it throws, or as soon as the signal fires. */
export async function inTransaction<T>(
  pool: Pool,
  { begin, signal }: { readonly begin: string; readonly signal: AbortSignal },
  work: (client: PoolClient) => T | Promise<T>,
): Promise<T> {
  const loan = await acquireClient(pool, signal);
  const { client } = loan;
  let hasEnded = false;
  const transact = async (): Promise<T> => {
    try {
      await client.query(begin);
      const result = await work(client);
      // The connection may serve someone else by now.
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
  return unlessAborted(transact(), signal).finally(() => loan.release(hasEnded));
}

/** Runs `work` with a signal that fires with `outer`, or after `timeout`: `pg` would wait for ever. */
export async function withDatabaseTimeout<T>(
  timeout: number,
  outer: AbortSignal | undefined,
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  outer?.throwIfAborted();
  const limit = sharedAbortController();
  const cancel = systemClock.after(timeout, () =>
    limit.abort(new Error(`no answer, or no free connection in the pool, within ${timeout} ms`)),
  );
  const stopListening = onAbort(outer, () => limit.abort(outer?.reason));
  try {
    return await work(limit.signal);
  } finally {
    cancel();
    stopListening();
  }
}

/** For a host with several addresses, Node's error has no text of its own. */
export function describeDatabaseError(error: unknown): string {
  return error instanceof AggregateError ? error.errors.map(errorMessage).join(', ') : errorMessage(error);
}
