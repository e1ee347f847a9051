import type { PoolClient } from 'pg';
import type { SqlTransaction } from './database.js';
import type { OutboxSettings } from './outbox-options.js';
import { FORMAT, tableOf } from './tables.js';

const SWEEP_ROWS = 1000;

/** The inbox's statements. */
export class InboxTable {
  private readonly name: string;
  private readonly retention: number;

  constructor(settings: OutboxSettings) {
    this.name = tableOf(settings, 'inboxTable');
    this.retention = settings.retention;
  }

  /** Resolves to whether the id is new. While another transaction holds the same id, it waits for its end. */
  async record(tx: SqlTransaction, queue: string, messageId: string): Promise<boolean> {
    const result = await tx.query(
      `INSERT INTO ${this.name} (format, queue, message_id) VALUES (${FORMAT}, $1, $2)
       ON CONFLICT DO NOTHING RETURNING format`,
      [queue, messageId],
    );
    const rows = Array.isArray(result) ? result : (result as { rows?: unknown } | undefined)?.rows;
    if (!Array.isArray(rows)) throw new TypeError('tx.query() must resolve to the rows, or to { rows }.');
    return rows.length > 0;
  }

  /** Removes a batch of ids that are past their retention. Resolves to whether more may be. */
  async sweep(client: PoolClient): Promise<boolean> {
    const { rowCount } = await client.query(
      `DELETE FROM ${this.name} WHERE ctid = ANY(ARRAY(
         SELECT ctid FROM ${this.name} WHERE handled_at < now() - $1::float8 * interval '1 ms'
         ORDER BY handled_at LIMIT $2 FOR UPDATE SKIP LOCKED))`,
      [this.retention, SWEEP_ROWS],
    );
    return rowCount === SWEEP_ROWS;
  }
}
