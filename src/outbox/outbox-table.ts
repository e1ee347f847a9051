import type { Pool, PoolClient } from 'pg';
import type { OutgoingMessage } from '../message/message.js';
import { DatabaseClock } from '../postgres/database-clock.js';
import { runStatement } from '../postgres/single-statement.js';
import type { SqlTransaction } from '../postgres/transactions.js';
import { qualifiedName } from '../postgres/versioned-tables.js';
import type { OutboxSettings } from './outbox-options.js';
import { restoreProperties, ROW_FORMATS, rowFormatOf, storeProperties } from './stored-properties.js';

/** All outboxes in a database share this NOTIFY channel. The notification's payload is the table's name. */
export const NOTIFY_CHANNEL = 'warren_outbox';

/** Large numbers and JSON columns are selected as text, so that the app's custom `pg` type parsers do not affect them. */
export interface OutboxRow {
  readonly id: string;
  /**
   * The row's physical address, which is stable while it is locked. Rows are deleted by `ctid` because a lookup by `id`
   * can scan the wrong index in full if the table was empty when PostgreSQL last analyzed it.
   */
  readonly ctid: string;
  readonly format: number;
  readonly exchange: string;
  readonly routingKey: string;
  readonly mandatory: boolean;
  readonly properties: string;
  readonly body: Buffer;
  /** The part of the message's delay that has not yet passed, in milliseconds. */
  readonly delay: string;
  readonly attempts: number;
}

export interface FailedRow {
  readonly ctid: string;
  readonly delay: number;
  readonly error: string;
}

export interface OutboxCounts {
  readonly backlog: number;
  readonly refused: number;
  readonly oldestAge: number;
}

/** The SQL for the outbox table. All timestamps come from the database, so the instances' clocks need not agree. */
export class OutboxTable {
  readonly name: string;
  private readonly notifies: boolean;
  private readonly pool: Pool;

  constructor(
    settings: OutboxSettings,
    private readonly clock: DatabaseClock = new DatabaseClock(),
  ) {
    this.pool = settings.pool;
    this.name = qualifiedName(settings.schema, settings.outboxTable);
    this.notifies = settings.listen;
  }

  async insert(tx: SqlTransaction, message: OutgoingMessage, delay: number): Promise<void> {
    const { exchange, routingKey, mandatory, properties, content } = message;
    const now = this.clock.now();
    const stored = storeProperties(properties);
    const insert = `
      INSERT INTO ${this.name}
        (format, exchange, routing_key, mandatory, properties, body, deliver_at, written_at, next_attempt_at)
      VALUES (${rowFormatOf(stored)}, $1, $2, $3, $4::text::json, $5, ${now} + $6::float8 * interval '1 ms', ${now}, ${now})`;
    const values = [exchange, routingKey, mandatory, stored, content, delay || null];
    // Prisma cannot read the `void` that pg_notify returns.
    const insertAndNotify = `WITH written AS (${insert}) SELECT pg_notify('${NOTIFY_CHANNEL}', $7)::text`;
    await (this.notifies ? tx.query(insertAndNotify, [...values, this.name]) : tx.query(insert, values));
  }

  /** The milliseconds until the next row is due, which are 0 or fewer if it is. Undefined if the table is empty. */
  async nextDueIn(signal: AbortSignal): Promise<number | undefined> {
    const statement = `SELECT ${this.clock.millisecondsUntil(this.dueAt())} AS wait
      FROM ${this.name} ORDER BY ${this.dueAt()} LIMIT 1`;
    const options = { signal, indexScans: !this.clock.isVirtual };
    const [row] = await runStatement<{ wait: string }>(this.pool, statement, options);
    return row && Number(row.wait);
  }

  /** Locks the next due rows, skipping `except` and those locked by other relays. The last row may exceed `limit.bytes`. */
  async lockDueRows(
    client: PoolClient,
    limit: { rows: number; bytes: number },
    except: readonly OutboxRow[] = [],
  ): Promise<OutboxRow[]> {
    const { rows } = await client.query<OutboxRow>(
      `WITH due AS (
         SELECT *, ctid::text AS row_ctid FROM ${this.name} WHERE ${this.dueAt()} <= ${this.clock.statementStart()}
           AND id <> ALL($3::bigint[])
         ORDER BY next_attempt_at, id LIMIT $1 FOR UPDATE SKIP LOCKED
       ), sized AS (
         SELECT *, sum(octet_length(body)) OVER (ORDER BY next_attempt_at, id) AS bytes FROM due
       )
       SELECT id::text, row_ctid AS ctid, format, exchange, routing_key AS "routingKey", mandatory, properties::text,
         body, attempts, greatest(ceil(extract(epoch FROM deliver_at - ${this.clock.now()}) * 1000), 0)::text AS delay
       FROM sized WHERE bytes - octet_length(body) < $2
       ORDER BY sized.next_attempt_at, sized.id`,
      [limit.rows, limit.bytes, except.map(({ id }) => id)],
    );
    return rows;
  }

  /** Whether a row other than `except` is due, with an exchange and routing key that none of `addresses` has. */
  async hasDueRowForOtherAddress(
    client: PoolClient,
    except: readonly OutboxRow[],
    addresses: readonly OutboxRow[],
  ): Promise<boolean> {
    const { rows } = await client.query(
      `SELECT FROM ${this.name} WHERE ${this.dueAt()} <= ${this.clock.statementStart()} AND id <> ALL($1::bigint[])
         AND (exchange, routing_key) NOT IN (SELECT * FROM unnest($2::text[], $3::text[]))
       ORDER BY next_attempt_at LIMIT 1`,
      [
        except.map(({ id }) => id),
        addresses.map(({ exchange }) => exchange),
        addresses.map(({ routingKey }) => routingKey),
      ],
    );
    return rows.length > 0;
  }

  async remove(client: PoolClient, ctids: readonly string[]): Promise<void> {
    if (ctids.length === 0) return;
    await client.query(`DELETE FROM ${this.name} WHERE ctid = ANY($1::tid[])`, [ctids]);
  }

  async postpone(client: PoolClient, rows: readonly FailedRow[]): Promise<void> {
    if (rows.length === 0) return;
    await client.query(
      `UPDATE ${this.name} AS outbox
       SET attempts = attempts + 1, last_error = error, next_attempt_at = ${this.clock.now()} + delay * interval '1 ms'
       FROM unnest($1::tid[], $2::float8[], $3::text[]) AS failed (row_ctid, delay, error)
       WHERE outbox.ctid = row_ctid AND outbox.ctid = ANY($1::tid[])`,
      [rows.map(({ ctid }) => ctid), rows.map(({ delay }) => delay), rows.map(({ error }) => error)],
    );
  }

  /** Counts the outbox's backlog. This scans the whole table. */
  async count(signal: AbortSignal): Promise<OutboxCounts> {
    const rows = await runStatement<Record<keyof OutboxCounts, string>>(
      this.pool,
      `SELECT count(*)::text AS backlog, (count(*) FILTER (WHERE attempts > 0))::text AS refused,
         greatest(round(extract(epoch FROM ${this.clock.now()} - min(written_at)) * 1000), 0)::text AS "oldestAge"
       FROM ${this.name}`,
      { signal },
    );
    const { backlog, refused, oldestAge } = rows[0]!;
    return { backlog: Number(backlog), refused: Number(refused), oldestAge: Number(oldestAge) };
  }

  /** In virtual time a new row is due whatever its timestamp, which a test's own SQL may have taken from the real clock. */
  private dueAt(): string {
    if (!this.clock.isVirtual) return 'next_attempt_at';
    return `(CASE WHEN attempts = 0 THEN ${this.clock.now()} ELSE next_attempt_at END)`;
  }
}

export function rowToMessage(row: OutboxRow): OutgoingMessage {
  const { format, exchange, routingKey, mandatory, properties, body } = row;
  if (!ROW_FORMATS.includes(format))
    throw new Error(`The row has format ${format}, which this release cannot read.`);
  return { exchange, routingKey, mandatory, content: body, properties: restoreProperties(properties) };
}
