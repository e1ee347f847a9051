import type { PoolClient } from 'pg';
import { errorMessage, RabbitError } from '../util/errors.js';
import type { SqlTransaction } from '../postgres/transactions.js';
import { qualifiedName } from '../postgres/versioned-tables.js';
import type { OutboxSettings } from './outbox-options.js';
import { FORMAT } from './table-definitions.js';

const CLEANUP_BATCH_ROWS = 1000;

const NO_ACTIVE_SQL_TRANSACTION = '25P01';

/** The inbox's statements. */
export class InboxTable {
  private readonly name: string;
  private readonly retention: number;

  constructor(settings: OutboxSettings) {
    this.name = qualifiedName(settings.schema, settings.inboxTable);
    this.retention = settings.retention;
  }

  /** Throws unless `tx` is an open transaction. PostgreSQL grants this lock only in one, and `record` takes it anyway. */
  async checkInTransaction(tx: SqlTransaction): Promise<void> {
    try {
      await tx.query(`LOCK TABLE ${this.name} IN ROW EXCLUSIVE MODE`, []);
    } catch (cause) {
      if (!isNoTransactionError(cause)) throw cause;
      throw new RabbitError(
        'INVALID_MESSAGE',
        'inbox.record needs an open transaction, or a failed attempt would count as handled. Pass a client after ' +
          "BEGIN or the manager that your ORM's transaction gives you, not a pool; or use inbox.once.",
        { cause },
      );
    }
  }

  /** Resolves to whether the id is new. While another transaction holds the same id, it waits for its end. */
  async record(tx: SqlTransaction, queue: string, messageId: string): Promise<boolean> {
    // One row either way, so that a result of another shape cannot pass for an answer.
    const result = await tx.query(
      `WITH recorded AS (
         INSERT INTO ${this.name} (format, queue, message_id) VALUES (${FORMAT}, $1, $2)
         ON CONFLICT DO NOTHING RETURNING format)
       SELECT CASE WHEN EXISTS (SELECT FROM recorded) THEN 'new' ELSE 'duplicate' END AS outcome`,
      [queue, messageId],
    );
    const rows = Array.isArray(result) ? result : (result as { rows?: unknown } | undefined)?.rows;
    const [outcome]: unknown[] = Array.isArray(rows) && rows.length === 1 ? Object.values(rows[0] ?? {}) : [];
    if (outcome === 'new' || outcome === 'duplicate') return outcome === 'new';
    throw new TypeError(
      'tx.query() must resolve to the rows, or to { rows }. If it gives [rows, metadata], as Sequelize does, ' +
        'wrap it and return the rows.',
    );
  }

  /** Removes a batch of ids that are past their retention. Resolves to whether more may be. */
  async deleteExpired(client: PoolClient): Promise<boolean> {
    const { rowCount } = await client.query(
      `DELETE FROM ${this.name} WHERE ctid = ANY(ARRAY(
         SELECT ctid FROM ${this.name} WHERE handled_at < now() - $1::float8 * interval '1 ms'
         ORDER BY handled_at LIMIT $2 FOR UPDATE SKIP LOCKED))`,
      [this.retention, CLEANUP_BATCH_ROWS],
    );
    return rowCount === CLEANUP_BATCH_ROWS;
  }
}

/** Libraries wrap the driver's error, each in its own way. Most keep its text, which is English by default. */
function isNoTransactionError(error: unknown): boolean {
  const { code, cause, original } = Object(error) as Record<string, { code?: unknown } | undefined>;
  const codes: unknown[] = [code, cause?.code, original?.code];
  return codes.includes(NO_ACTIVE_SQL_TRANSACTION) || errorMessage(error).includes('in transaction blocks');
}
