import type { Pool, PoolClient } from 'pg';
import { ignore, sharedAbortController, unlessAborted } from '../util/async.js';
import { systemClock } from '../util/clock.js';
import { onDeadline } from '../util/deadline.js';
import { errorMessage } from '../util/errors.js';

/** How long background work, such as the outbox relay, waits for PostgreSQL, in milliseconds. */
export const DATABASE_TIMEOUT = 30_000;

export interface PooledClient {
  readonly client: PoolClient;
  /** Returns the connection to the pool. If `clean` is false it is closed instead, which ends any open transaction. */
  readonly release: (clean: boolean) => void;
}

/** Whether a connection can be acquired now, without waiting for someone to release one. */
export function hasFreeConnection(pool: Pool): boolean {
  return pool.waitingCount < pool.idleCount + pool.options.max - pool.totalCount;
}

export async function acquireClient(
  pool: Pool,
  signal: AbortSignal,
  onLost: () => void = ignore,
): Promise<PooledClient> {
  const acquiring = new Promise<PooledClient>((resolve, reject) => {
    // An unhandled error on a checked-out `pg` client ends the process. It can arrive in the same packet that opens the
    // connection, before a promise would resolve, so the listener is attached in the callback.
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
  return unlessAborted(acquiring, signal).catch((error: unknown) => {
    acquiring.then((late) => late.release(true), ignore);
    throw error;
  });
}

/** Runs `work` with a signal that aborts with `outer` or after `timeout` ms, since `pg` would wait forever. */
export async function withDatabaseTimeout<T>(
  timeout: number,
  outer: AbortSignal | undefined,
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  outer?.throwIfAborted();
  const deadline = sharedAbortController();
  const message = `no answer, or no free connection in the pool, within ${timeout} ms`;
  const cancel = onDeadline(systemClock, timeout, outer, (cause) =>
    deadline.abort(cause === 'timeout' ? new Error(message) : outer?.reason),
  );
  return work(deadline.signal).finally(cancel);
}

/** When a host name has several addresses, Node reports a failed connect as an `AggregateError` with no message. */
export function describeDatabaseError(error: unknown): string {
  return error instanceof AggregateError ? error.errors.map(errorMessage).join(', ') : errorMessage(error);
}
