import type { Pool, PoolClient } from 'pg';
import { printable } from '../message/message.js';
import type { NextPoll } from '../postgres/polling-task.js';
import { DATABASE_TIMEOUT } from '../postgres/pool.js';
import { BEGIN_WITH_INDEX_SCANS, inTimedTransaction } from '../postgres/transactions.js';
import { checkAndRoute } from '../publishing/prepare.js';
import { sendStaged } from '../publishing/two-step-middleware.js';
import type { Runtime } from '../runtime/runtime.js';
import { deferred, onAbort } from '../util/async.js';
import { errorMessage } from '../util/errors.js';
import { type OutboxRow, type OutboxTable, rowToMessage } from './outbox-table.js';
import { keepRelayLock, tryRelayLock } from './relay-lock.js';
import { type RelayResult, type SentRow, SentRows, unconfirmedOf } from './sent-rows.js';

const BATCH_ROWS = 500;
const BATCH_BYTES = 8 * 1024 * 1024;

/** The relay takes no more rows while this many wait for a confirm. */
const MAX_UNCONFIRMED_ROWS = 5000;

const FIRST_RETRY_DELAY = 1000;
const MAX_RETRY_DELAY = 60_000;

/** How often the relay checks the connection status during a broker outage. The check does no I/O. */
const BROKER_CHECK_INTERVAL = 100;

/** How soon a relay tries again while another has the lock, so that it takes over quickly if the other one dies. */
const LOCK_RETRY_INTERVAL = 250;

/** How often the relay looks for the confirms that it did not wait for. */
const LATE_CONFIRM_INTERVAL = 250;

/**
 * Publishes outbox rows to the broker, one batch per database transaction. An advisory lock allows one batch at a time
 * among all instances, which keeps the rows in order. If a relay dies, its locks are released and another takes over.
 */
export class Relay {
  private readonly sent = new SentRows((row, signal) => this.publish(row, signal));

  constructor(
    private readonly runtime: Runtime,
    private readonly table: OutboxTable,
    private readonly settings: { readonly pool: Pool; readonly pollInterval: number },
  ) {}

  /** Publishes one batch of rows, and resolves to the ms to wait before the next batch. */
  async run(stopped: AbortSignal, expectsWork: boolean): Promise<NextPoll> {
    if (!this.brokerIsUp()) {
      this.sent.interrupt();
      return BROKER_CHECK_INTERVAL;
    }
    // A routine poll costs one query instead of a transaction. Virtual time needs to know when a refused row is due.
    if (this.sent.isEmpty && (!expectsWork || this.runtime.transport.clock.virtual)) {
      const dueIn = await this.table.nextDueIn(stopped);
      if (dueIn === undefined || dueIn > 0) return { pause: this.settings.pollInterval, dueIn };
    }
    const timeout = this.runtime.plan.settings.publish.timeout + DATABASE_TIMEOUT;
    // Asynchronous commit is safe here, because a delete that is lost in a crash only causes a duplicate publish.
    const begin = `${BEGIN_WITH_INDEX_SCANS}; SET LOCAL synchronous_commit = off`;
    const { pool, pollInterval } = this.settings;
    return inTimedTransaction(pool, { begin, timeout, signal: stopped }, async (client, signal) => {
      if (!(await tryRelayLock(client, this.table.name))) return Math.min(pollInterval, LOCK_RETRY_INTERVAL);
      return this.relayBatch(client, signal);
    });
  }

  /** Publishes the due rows, deletes the confirmed ones and postpones the failed ones. Resolves to the ms to pause. */
  private async relayBatch(client: PoolClient, signal: AbortSignal): Promise<number> {
    const { unconfirmed, answered } = this.sent.beginBatch();
    const limit = this.batchLimit(unconfirmed);
    if (limit.rows <= 0 || limit.bytes <= 0) return LATE_CONFIRM_INTERVAL;
    const rows = await this.table.lockDueRows(client, limit, unconfirmed);
    const batch = rows.map((row) => this.sent.send(row));
    if (batch.length > 0) await this.waitForConfirms(client, batch, unconfirmed, signal);
    signal.throwIfAborted();

    const results = batch.map(({ result }) => result);
    const isFull = rows.length === limit.rows || bytesOf(rows) >= limit.bytes;
    // Answered rows come first. If the batch got past them, another relay has deleted or postponed the missing ones.
    const moreMayFollow = isFull && answered.some(({ id }) => id === rows.at(-1)?.id);
    this.sent.forget(moreMayFollow ? rows : [...rows, ...answered]);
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

    if (isFull || results.includes('interrupted') || results.includes(undefined)) return 0;
    const { pollInterval } = this.settings;
    if (!this.sent.isEmpty) return Math.min(pollInterval, LATE_CONFIRM_INTERVAL);
    return refused.length > 0 ? Math.min(pollInterval, FIRST_RETRY_DELAY) : pollInterval;
  }

  /** The relay uses at most half of the limits on pending publishes, so that the app itself can still publish. */
  private batchLimit(unconfirmed: readonly OutboxRow[]): { rows: number; bytes: number } {
    const { maxPending, maxPendingBytes } = this.runtime.plan.settings.publish;
    const maxRows = Math.min(MAX_UNCONFIRMED_ROWS, Math.ceil(maxPending / 2));
    return {
      rows: Math.min(BATCH_ROWS, maxRows - unconfirmed.length),
      bytes: Math.min(BATCH_BYTES, Math.ceil(maxPendingBytes / 2) - bytesOf(unconfirmed)),
    };
  }

  /**
   * Waits for the results of a batch. After a second, it stops waiting if that holds up a row with another address, since
   * one queue can fail to confirm while the others work.
   */
  private async waitForConfirms(
    client: PoolClient,
    batch: readonly SentRow[],
    earlier: readonly OutboxRow[],
    signal: AbortSignal,
  ): Promise<void> {
    const holdsUpOthers = deferred();
    const shouldKeep = async (): Promise<boolean> => {
      // A relay that loses the broker gives up the lock, because another instance may still be connected.
      if (signal.aborted || !this.brokerIsUp()) return false;
      const taken = [...earlier, ...batch.map(({ row }) => row)];
      if (await this.table.hasDueRowForOtherAddress(client, taken, unconfirmedOf(batch)))
        holdsUpOthers.resolve();
      return true;
    };
    await keepRelayLock(client, shouldKeep, (givenUp) => {
      const stopListening = onAbort(givenUp, () => this.sent.interrupt());
      const answered = Promise.all(batch.map(({ done }) => done));
      return Promise.race([answered, holdsUpOthers.promise]).finally(stopListening);
    });
  }

  private async publish(row: OutboxRow, signal: AbortSignal): Promise<RelayResult> {
    const { plan, transport, publisherDependencies } = this.runtime;
    let messageId: string | undefined;
    try {
      signal.throwIfAborted();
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

function bytesOf(rows: readonly OutboxRow[]): number {
  return rows.reduce((sum, { body }) => sum + body.length, 0);
}

/**
 * Rounds a remaining delay up, because each non-zero digit costs a hop through a delay queue: 899,987 ms takes six.
 * Rounding adds less than 10 ms or 1%, and always less than a second.
 */
export function roundUpDelay(delay: number): number {
  const unit = 10 ** Math.min(Math.max(String(delay).length - 3, 1), 3);
  return Math.ceil(delay / unit) * unit;
}
