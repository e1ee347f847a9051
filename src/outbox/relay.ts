import type { Pool, PoolClient } from 'pg';
import { errorMessage } from '../util/errors.js';
import { printable } from '../message/message.js';
import { sendStaged } from '../publishing/two-step-middleware.js';
import { checkAndRoute } from '../publishing/prepare.js';
import type { OutboxRefusal } from '../runtime/events.js';
import type { Runtime } from '../runtime/runtime.js';
import { DATABASE_TIMEOUT } from '../postgres/pool.js';
import { BEGIN_WITH_INDEX_SCANS, inTimedTransaction } from '../postgres/transactions.js';
import { rowToMessage, type OutboxTable, type OutboxRow } from './outbox-table.js';

const BATCH_ROWS = 500;
const BATCH_BYTES = 8 * 1024 * 1024;

const FIRST_RETRY_DELAY = 1000;
const MAX_RETRY_DELAY = 60_000;

/** How often to look whether the broker is back. That asks nothing of the broker or the database. */
const BROKER_CHECK_INTERVAL = 100;

type RelayResult = 'confirmed' | 'interrupted' | OutboxRefusal;

/**
 * Moves rows to the broker, a batch in each transaction. The rows stay locked until their confirms are in, so
 * when a relay dies, the next one finds them at once.
 */
export class Relay {
  constructor(
    private readonly runtime: Runtime,
    private readonly table: OutboxTable,
    private readonly settings: { readonly pool: Pool; readonly pollInterval: number },
  ) {}

  /** Relays one batch, and resolves to the pause before the next. */
  async run(stopped: AbortSignal): Promise<number> {
    if (!this.brokerIsUp()) return BROKER_CHECK_INTERVAL;
    const timeout = this.runtime.plan.settings.publish.timeout + DATABASE_TIMEOUT;
    // A removal that a crash undoes is only a duplicate. The timeout frees the rows of a host that has vanished.
    const begin = `${BEGIN_WITH_INDEX_SCANS}; SET LOCAL synchronous_commit = off;
      SET LOCAL idle_in_transaction_session_timeout = ${timeout}`;
    const options = { begin, timeout, signal: stopped };
    const hasMore = await inTimedTransaction(this.settings.pool, options, this.relayBatch.bind(this));
    return hasMore ? 0 : this.settings.pollInterval;
  }

  /** Resolves to whether more rows may be due. */
  private async relayBatch(client: PoolClient, signal: AbortSignal): Promise<boolean> {
    // Half of the publisher's bounds are left for the rest of the app.
    const { maxPending, maxPendingBytes } = this.runtime.plan.settings.publish;
    const limit = {
      rows: Math.min(BATCH_ROWS, Math.ceil(maxPending / 2)),
      bytes: Math.min(BATCH_BYTES, Math.ceil(maxPendingBytes / 2)),
    };
    const rows = await this.table.lockDueRows(client, limit);
    const results = await Promise.all(rows.map((row) => this.publish(row)));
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

  private async publish(row: OutboxRow): Promise<RelayResult> {
    const { plan, transport, publisherDependencies } = this.runtime;
    let messageId: string | undefined;
    try {
      const message = rowToMessage(row);
      ({ messageId } = message.properties);
      const prepared = checkAndRoute(plan, message, roundUpDelay(Number(row.delay)));
      const send = (): Promise<void> =>
        transport.publish(prepared, { timeout: plan.settings.publish.timeout });
      await sendStaged(publisherDependencies, [message], send);
      return 'confirmed';
    } catch (error) {
      // An outage is no fault of the row's, so it keeps its place.
      if (!this.brokerIsUp()) return 'interrupted';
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

  private brokerIsUp(): boolean {
    return this.runtime.transport.status().some(({ role, state }) => role === 'publisher' && state === 'up');
  }
}

/**
 * Each digit of a delay is a hop in the ladder, and what is left of 15 minutes has six. This adds less than
 * 10 ms or 1 %, and never a second.
 */
export function roundUpDelay(delay: number): number {
  const unit = 10 ** Math.min(Math.max(String(delay).length - 3, 1), 3);
  return Math.ceil(delay / unit) * unit;
}
