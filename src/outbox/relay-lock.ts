import type { PoolClient } from 'pg';
import { sleep } from '../util/async.js';
import { systemClock } from '../util/clock.js';

/** The first half of the advisory lock's key, "warr" in ASCII. The second half is the OID of the table. */
export const LOCK_CLASS = 0x77617272;

/** PostgreSQL ends the session of a relay that holds the lock and is silent for this long, in milliseconds. */
const SILENCE_TIMEOUT = 5000;
const HEARTBEAT_INTERVAL = 1000;

/** The idle timeout does not cover a server that is blocked on sending rows to a frozen relay. The TCP timeout does. */
const TRY_LOCK = `
  SELECT pg_try_advisory_xact_lock(${LOCK_CLASS}, $1::text::regclass::oid::int)::text AS locked,
    set_config('idle_in_transaction_session_timeout', '${SILENCE_TIMEOUT}', true),
    CASE WHEN current_setting('tcp_user_timeout', true) IS NOT NULL
      THEN set_config('tcp_user_timeout', '${SILENCE_TIMEOUT}', true) END`;

/**
 * Takes the lock that lets one relay at a time publish a table's rows, or resolves to false if another relay has it.
 * The lock ends with the transaction, so it needs no election and works behind a connection pooler.
 */
export async function tryRelayLock(client: PoolClient, table: string): Promise<boolean> {
  const { rows } = await client.query<{ locked: string }>(TRY_LOCK, [table]);
  return rows[0]?.locked === 'true';
}

/**
 * Keeps the lock while `work` waits for the broker, by sending a query every second. The signal of `work` aborts if
 * such a query fails, or if `shouldKeep` returns false.
 */
export async function keepRelayLock<T>(
  client: PoolClient,
  shouldKeep: () => boolean | Promise<boolean>,
  work: (givenUp: AbortSignal) => Promise<T>,
): Promise<T> {
  const ended = new AbortController();
  const sendHeartbeats = async (): Promise<void> => {
    for (;;) {
      await sleep(systemClock, HEARTBEAT_INTERVAL, ended.signal);
      if (ended.signal.aborted || !(await shouldKeep())) return;
      await client.query('SELECT');
    }
  };
  const heartbeats = sendHeartbeats().finally(() => ended.abort(null));
  const [result] = await Promise.all([work(ended.signal).finally(() => ended.abort(null)), heartbeats]);
  return result;
}
