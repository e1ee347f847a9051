import type { PoolClient } from 'pg';
import type { DatabaseClock } from '../postgres/database-clock.js';
import { isDatabaseError } from '../postgres/database-errors.js';
import { queryRows, type SqlTransaction, unreadableResult } from '../postgres/transactions.js';
import { qualifiedName } from '../postgres/versioned-tables.js';
import { RabbitError } from '../util/errors.js';
import type { OutboxSettings } from './outbox-options.js';
import { FORMAT } from './table-definitions.js';

const CLEANUP_BATCH_ROWS = 1000;

const NO_ACTIVE_SQL_TRANSACTION = '25P01';

export class InboxTable {
  private readonly name: string;
  private readonly retention: number;

  constructor(
    settings: OutboxSettings,
    private readonly clock: DatabaseClock,
  ) {
    this.name = qualifiedName(settings.schema, settings.inboxTable);
    this.retention = settings.retention;
  }

  /** Throws unless `tx` is an open transaction. It runs `LOCK TABLE`, which PostgreSQL only allows inside one. */
  async checkInTransaction(tx: SqlTransaction): Promise<void> {
    try {
      await tx.query(`LOCK TABLE ${this.name} IN ROW EXCLUSIVE MODE`, []);
    } catch (cause) {
      if (!isDatabaseError(cause, NO_ACTIVE_SQL_TRANSACTION, 'in transaction blocks')) throw cause;
      throw new RabbitError(
        'INVALID_MESSAGE',
        'inbox.record needs an open transaction, or a failed attempt would count as handled. Pass a pg client after ' +
          "BEGIN or your ORM's transaction manager, not a pool. Or use inbox.once.",
        { cause },
      );
    }
  }

  /** Inserts the message id, and resolves to false for a duplicate. It waits for any open transaction with the same id. */
  async record(tx: SqlTransaction, queue: string, messageId: string): Promise<boolean> {
    // The query always returns one row, so that a driver's unexpected result shape cannot be mistaken for an answer.
    const rows = await queryRows<object>(
      tx,
      `WITH recorded AS (
         INSERT INTO ${this.name} (format, queue, message_id, handled_at)
         VALUES (${FORMAT}, $1, $2, ${this.clock.now()})
         ON CONFLICT DO NOTHING RETURNING format)
       SELECT CASE WHEN EXISTS (SELECT FROM recorded) THEN 'new' ELSE 'duplicate' END AS outcome`,
      [queue, messageId],
    );
    const [outcome]: unknown[] = rows.length === 1 ? Object.values(rows[0] ?? {}) : [];
    if (outcome === 'new' || outcome === 'duplicate') return outcome === 'new';
    throw unreadableResult();
  }

  /** Deletes one batch of message ids that are older than `retention`. Resolves to true if there may be more. */
  async deleteExpired(client: PoolClient): Promise<boolean> {
    const { rowCount } = await client.query(
      `DELETE FROM ${this.name} WHERE ctid = ANY(ARRAY(
         SELECT ctid FROM ${this.name} WHERE handled_at < ${this.clock.statementStart()} - $1::float8 * interval '1 ms'
         ORDER BY handled_at LIMIT $2 FOR UPDATE SKIP LOCKED))`,
      [this.retention, CLEANUP_BATCH_ROWS],
    );
    return rowCount === CLEANUP_BATCH_ROWS;
  }
}
