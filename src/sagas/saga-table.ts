import type { Pool } from 'pg';
import type { OutboxLocation } from '../outbox/schedules/definitions.js';
import { type DatabaseClock, epochMilliseconds } from '../postgres/database-clock.js';
import { runStatement } from '../postgres/single-statement.js';
import { queryRows, type SqlTransaction, unreadableResult } from '../postgres/transactions.js';
import {
  HISTORY_LENGTH,
  SAGA_FORMAT,
  sagaTableNames,
  type StoredStep,
  type StoredTimeout,
} from './read/definitions.js';

const CLEANUP_BATCH_ROWS = 500;

/**
 * One transaction waits this long for a saga's lock, and then starts again. A longer wait would keep its connection from
 * the relay and from other sagas, and PostgreSQL would go on waiting after the app has given up.
 */
const LOCK_TIMEOUT = '1s';

/** The part of a saga's row that a step can change. */
export interface SagaData {
  readonly version: number;
  /** JSON. Undefined if the saga has no state. */
  readonly state: string | undefined;
  readonly outcome: string | undefined;
  readonly timeouts: readonly StoredTimeout[];
}

export interface LockedSaga extends SagaData {
  readonly name: string;
  readonly key: string;
  readonly format: number;
  /** True if the row was inserted only to lock the key. The transaction must then save it or roll back. */
  readonly isNew: boolean;
  /** The database's time when the lock was granted, in milliseconds since the epoch. */
  readonly lockedAt: number;
}

type LockedRow = Record<'format' | 'version' | 'steps' | 'timeouts' | 'lockedAt', string> &
  Record<'state' | 'outcome', string | null>;

/** The SQL that changes sagas and their history. */
export class SagaTable {
  private readonly names: Record<'sagas' | 'history', string>;

  constructor(
    private readonly settings: OutboxLocation & { readonly pool: Pool },
    private readonly clock: DatabaseClock,
  ) {
    this.names = sagaTableNames(settings);
  }

  /**
   * Locks a saga's row and reads it. It inserts a missing row, so that two starts also wait for each other. If the app
   * then freezes for `silenceLimit` ms, PostgreSQL ends the session and so frees the lock. The step's own statements get
   * the `lock_timeout` that was set before.
   */
  async lock(tx: SqlTransaction, name: string, key: string, silenceLimit: number): Promise<LockedSaga> {
    const now = this.clock.now();
    const [row] = await queryRows<LockedRow>(
      tx,
      `WITH limited AS (
         SELECT current_setting('lock_timeout') AS previous, set_config('lock_timeout', '${LOCK_TIMEOUT}', true)
       ), locked AS (
         INSERT INTO ${this.names.sagas} AS saga (name, key, format, version, started_at, updated_at)
         SELECT $1::text, $2::text, ${SAGA_FORMAT}, 0, ${now}, ${now} FROM limited
         ON CONFLICT (name, key) DO UPDATE SET steps = saga.steps
         RETURNING format, version, steps, state, outcome, timeouts)
       SELECT format::text, version::text, steps::text, state::text, outcome, timeouts::text,
         ${epochMilliseconds(now)} AS "lockedAt", set_config('lock_timeout', previous, true) AS restored,
         CASE WHEN current_setting('idle_in_transaction_session_timeout') = '0'
           THEN set_config('idle_in_transaction_session_timeout', $3::text, true) END AS silence
       FROM locked, limited`,
      [name, key, String(this.clock.isVirtual ? 0 : silenceLimit)],
    );
    if (typeof row?.timeouts !== 'string') throw unreadableResult();
    return {
      name,
      key,
      format: Number(row.format),
      version: Number(row.version),
      isNew: row.steps === '0',
      state: row.state ?? undefined,
      outcome: row.outcome ?? undefined,
      timeouts: JSON.parse(row.timeouts) as StoredTimeout[],
      lockedAt: Number(row.lockedAt),
    };
  }

  /** Saves a locked saga and adds the step to its history, in place of the oldest step if the history is full. */
  async save(tx: SqlTransaction, saga: LockedSaga, step: StoredStep, keepEnded: number): Promise<void> {
    const { name, key, version, state = null, outcome = null } = saga;
    const timeouts = JSON.stringify(saga.timeouts.toSorted((a, b) => a.dueAt - b.dueAt));
    const now = this.clock.statementStart();
    const ends = `ended_at = ${now}, expires_at = ${now} + ${keepEnded} * interval '1 ms',`;
    // `updated_at` has whole milliseconds, so that a list's cursor holds it exactly.
    await tx.query(
      `WITH saved AS (
         UPDATE ${this.names.sagas} SET ${step.outcome === undefined ? '' : ends} version = ${version},
           state = $3::text::json, outcome = $4::text, timeouts = $5::text::jsonb, steps = steps + 1,
           updated_at = date_trunc('milliseconds', ${now})
         WHERE name = $1::text AND key = $2::text RETURNING name, key, steps, updated_at)
       INSERT INTO ${this.names.history} (name, key, slot, format, step, ran_at, entry)
       SELECT name, key, steps % ${HISTORY_LENGTH}, ${SAGA_FORMAT}, steps, updated_at, $6::text::json FROM saved
       ON CONFLICT (name, key, slot) DO UPDATE SET step = excluded.step, ran_at = excluded.ran_at, entry = excluded.entry`,
      [name, key, state, outcome, timeouts, JSON.stringify(step)],
    );
  }

  /** Deletes one batch of ended sagas whose `keepEnded` has passed, with their history. True if there may be more. */
  async deleteExpired(signal: AbortSignal): Promise<boolean> {
    const { sagas, history } = this.names;
    const statement = `
      WITH expired AS (
        DELETE FROM ${sagas} WHERE ctid = ANY(ARRAY(
          SELECT ctid FROM ${sagas} WHERE expires_at <= ${this.clock.statementStart()}
          ORDER BY expires_at LIMIT ${CLEANUP_BATCH_ROWS} FOR UPDATE SKIP LOCKED))
        RETURNING name, key
      ), steps AS (
        DELETE FROM ${history} AS step USING expired WHERE (step.name, step.key) = (expired.name, expired.key)
      )
      SELECT count(*)::text AS count FROM expired`;
    const options = { signal, indexScans: true };
    const [row] = await runStatement<{ count: string }>(this.settings.pool, statement, options);
    return Number(row?.count) === CLEANUP_BATCH_ROWS;
  }
}
