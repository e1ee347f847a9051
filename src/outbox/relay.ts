import type { Pool, PoolClient } from 'pg';
import { printable } from '../message/message.js';
import type { NextPoll } from '../postgres/polling-task.js';
import { DATABASE_TIMEOUT } from '../postgres/pool.js';
import { BEGIN_WITH_INDEX_SCANS, inTimedTransaction } from '../postgres/transactions.js';
import { checkAndRoute } from '../publishing/prepare.js';
import { sendStaged } from '../publishing/two-step-middleware.js';
import type { OutboxRefusal } from '../runtime/events.js';
import type { Runtime } from '../runtime/runtime.js';
import { errorMessage } from '../util/errors.js';
import { type OutboxRow, type OutboxTable, rowToMessage } from './outbox-table.js';
import { keepRelayLock, tryRelayLock } from './relay-lock.js';

const BATCH_ROWS = 500;
const BATCH_BYTES = 8 * 1024 * 1024;

const FIRST_RETRY_DELAY = 1000;
const MAX_RETRY_DELAY = 60_000;

/** How often the relay checks the connection status during a broker outage. The check does no I/O. */
const BROKER_CHECK_INTERVAL = 100;

/** How soon a relay tries again while another has the lock, so that it takes over quickly if the other one dies. */
const LOCK_RETRY_INTERVAL = 250;

type RelayResult = 'confirmed' | 'interrupted' | OutboxRefusal;

/**
 * Publishes outbox rows to the broker, one batch per database transaction. An advisory lock allows one batch at a time
 * among all instances, which keeps the rows in order. If a relay dies, its locks are released and another takes over.
 */
export class Relay {
  constructor(
    private readonly runtime: Runtime,
    private readonly table: OutboxTable,
    private readonly settings: { readonly pool: Pool; readonly pollInterval: number },
  ) {}

  /** Publishes one batch of rows, and resolves to the ms to wait before the next batch. */
  async run(stopped: AbortSignal, expectsWork: boolean): Promise<NextPoll> {
    if (!this.brokerIsUp()) return BROKER_CHECK_INTERVAL;
    // A routine poll costs one query instead of a transaction. Virtual time needs to know when a refused row is due.
    if (!expectsWork || this.runtime.transport.clock.virtual) {
      const dueIn = await this.table.nextDueIn(stopped);
      if (dueIn === undefined || dueIn > 0) return { pause: this.settings.pollInterval, dueIn };
    }
    const timeout = this.runtime.plan.settings.publish.timeout + DATABASE_TIMEOUT;
    // Asynchronous commit is safe here, because a delete that is lost in a crash only causes a duplicate publish.
    const begin = `${BEGIN_WITH_INDEX_SCANS}; SET LOCAL synchronous_commit = off`;
    const { pool, pollInterval } = this.settings;
    return inTimedTransaction(pool, { begin, timeout, signal: stopped }, async (client, signal) => {
      if (!(await tryRelayLock(client, this.table.name))) return Math.min(pollInterval, LOCK_RETRY_INTERVAL);
      return (await this.relayBatch(client, signal)) ? 0 : pollInterval;
    });
  }

  /** Publishes the due rows, deletes the confirmed ones and postpones the failed ones. True if more may be due. */
  private async relayBatch(client: PoolClient, signal: AbortSignal): Promise<boolean> {
    // The relay uses at most half of the limits on pending publishes, so that the app itself can still publish.
    const { maxPending, maxPendingBytes } = this.runtime.plan.settings.publish;
    const limit = {
      rows: Math.min(BATCH_ROWS, Math.ceil(maxPending / 2)),
      bytes: Math.min(BATCH_BYTES, Math.ceil(maxPendingBytes / 2)),
    };
    const rows = await this.table.lockDueRows(client, limit);
    if (rows.length === 0) return false;
    // A relay that loses the broker gives up the lock, because another instance may still be connected.
    const results = await keepRelayLock(
      client,
      () => !signal.aborted && this.brokerIsUp(),
      (givenUp) => Promise.all(rows.map((row) => this.publish(row, givenUp))),
    );
    signal.throwIfAborted();

    const confirmed = rows.filter((_, index) => results[index] === 'confirmed').map(({ ctid }) => ctid);
    const refused = results.flatMap((result, index) =>
      typeof result === 'object' ? [{ ctid: rows[index]!.ctid, refusal: result }] : [],
    );
    await this.table.remove(client, confirmed);
    await this.table.postpone(
      client,
      refused.map(({ ctid, refusal }) => ({ ctid, delay: refusal.delay, error: refusal.reason })),
    );
    for (const { refusal } of refused) this.runtime.report(refusal);

    const bytes = rows.reduce((sum, { body }) => sum + body.length, 0);
    return rows.length === limit.rows || bytes >= limit.bytes || results.includes('interrupted');
  }

  private async publish(row: OutboxRow, signal: AbortSignal): Promise<RelayResult> {
    const { plan, transport, publisherDependencies } = this.runtime;
    let messageId: string | undefined;
    try {
      const message = rowToMessage(row);
      ({ messageId } = message.properties);
      const prepared = checkAndRoute(plan, message, roundUpDelay(Number(row.delay)));
      const send = (): Promise<void> =>
        transport.publish(prepared, { timeout: plan.settings.publish.timeout, signal });
      await sendStaged(publisherDependencies, [message], send);
      return 'confirmed';
    } catch (error) {
      // A failure during a broker outage does not count as an attempt, so the row keeps its place in the order.
      if (signal.aborted || !this.brokerIsUp()) return 'interrupted';
      return {
        type: 'outbox.refused',
        row: row.id,
        messageId,
        attempts: row.attempts + 1,
        delay: Math.min(FIRST_RETRY_DELAY * 2 ** row.attempts, MAX_RETRY_DELAY),
        reason: printable(errorMessage(error)),
        error,
      };
    }
  }

  brokerIsUp(): boolean {
    return this.runtime.transport.status().some(({ role, state }) => role === 'publisher' && state === 'up');
  }
}

/**
 * Rounds a remaining delay up, because each non-zero digit costs a hop through a delay queue: 899,987 ms takes six.
 * Rounding adds less than 10 ms or 1%, and always less than a second.
 */
export function roundUpDelay(delay: number): number {
  const unit = 10 ** Math.min(Math.max(String(delay).length - 3, 1), 3);
  return Math.ceil(delay / unit) * unit;
}
