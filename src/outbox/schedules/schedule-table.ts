import { escapeLiteral, type Pool } from 'pg';
import type { OutgoingMessage } from '../../message/message.js';
import { type DatabaseClock, epochMilliseconds } from '../../postgres/database-clock.js';
import { runStatement } from '../../postgres/single-statement.js';
import { queryRows, type SqlTransaction, unreadableResult } from '../../postgres/transactions.js';
import { qualifiedName } from '../../postgres/versioned-tables.js';
import { NOTIFY_CHANNEL } from '../outbox-table.js';
import { LOCK_CLASS } from '../relay-lock.js';
import { rowFormatOf, storeProperties } from '../stored-properties.js';
import { type OutboxLocation, scheduleNames } from './definitions.js';
import type { CheckedFilter, Due } from './schedule-input.js';

/** Only a message that is due this soon sends a NOTIFY. Polling finds the others in time. */
export const NOTIFY_WITHIN = 60_000;

/** A list leaves out larger bodies, so that a page of it stays small. */
const MAX_LISTED_BYTES = 64 * 1024;

/** The due time, from `$2` and `$3`. It is rounded up to a millisecond, so that a JavaScript date holds it exactly. */
const dueAt = (now: string): string =>
  `date_trunc('milliseconds', coalesce($2::text::timestamptz, ${now} + $3::text::interval) + interval '999 microseconds')`;

export interface ScheduleRow {
  readonly scheduleId: string;
  readonly exchange: string;
  readonly routingKey: string;
  readonly properties: string;
  readonly body: Buffer | null;
  readonly size: string;
  readonly deliverAt: string;
  readonly position: string;
}

/** The SQL for the table of messages that wait under a `scheduleId`. A row leaves it when it is due or cancelled. */
export class ScheduleTable {
  readonly name: string;
  private readonly changeFunction: string;
  private readonly outbox: string;

  constructor(
    private readonly settings: OutboxLocation & { readonly pool: Pool; readonly listen: boolean },
    private readonly clock: DatabaseClock,
  ) {
    ({ schedules: this.name, change: this.changeFunction } = scheduleNames(settings));
    this.outbox = qualifiedName(settings.schema, settings.outboxTable);
  }

  /** Inserts the message, or replaces the one that waits under this id. */
  async write(tx: SqlTransaction, id: string, message: OutgoingMessage, due: Due): Promise<void> {
    const { exchange, routingKey, mandatory, properties, content } = message;
    const stored = storeProperties(properties);
    await tx.query(
      `WITH written AS (
         INSERT INTO ${this.name} (schedule_id, due_at, format, exchange, routing_key, mandatory, properties, body)
         VALUES ($1::text, ${dueAt(this.clock.now())}, ${rowFormatOf(stored)}, $5::text, $6::text, $7::boolean,
           $8::text::json, $9::bytea)
         ON CONFLICT (schedule_id) DO UPDATE SET due_at = excluded.due_at, format = excluded.format,
           exchange = excluded.exchange, routing_key = excluded.routing_key, mandatory = excluded.mandatory,
           properties = excluded.properties, body = excluded.body, position = DEFAULT
         RETURNING due_at)
       SELECT ${this.notifyIfSoon()} AS notified FROM written`,
      [...this.idAndTime(id, due), exchange, routingKey, mandatory, stored, content],
    );
  }

  /** Gives the message a new due time, or cancels it if `due` is undefined. Resolves to false if none was waiting. */
  async change(tx: SqlTransaction, id: string, due: Due | undefined): Promise<boolean> {
    const [row] = await queryRows<{ found: unknown }>(
      tx,
      `SELECT ${this.changeFunction}($1::text, due_at)::text AS found, ${this.notifyIfSoon()} AS notified
       FROM (SELECT ${dueAt(this.clock.now())} AS due_at) AS changed`,
      this.idAndTime(id, due),
    );
    if (row?.found !== 'true' && row?.found !== 'false') throw unreadableResult();
    return row.found === 'true';
  }

  /** The waiting messages, the earliest first. */
  list({ prefix, limit, after }: CheckedFilter): Promise<ScheduleRow[]> {
    const conditions = [
      prefix && `schedule_id LIKE ${escapeLiteral(`${prefix.replace(/[\\%_]/g, '\\$&')}%`)}`,
      after && `(due_at, position) > ('${new Date(after.deliverAt).toISOString()}', ${after.position})`,
    ];
    const statement = `
      SELECT schedule_id AS "scheduleId", exchange, routing_key AS "routingKey", properties::text, position::text,
        CASE WHEN octet_length(body) <= ${MAX_LISTED_BYTES} THEN body END AS body, octet_length(body)::text AS size,
        ${epochMilliseconds('due_at')} AS "deliverAt"
      FROM ${this.name} AS waiting WHERE ${conditions.filter(Boolean).join(' AND ') || 'true'}
      ORDER BY waiting.due_at, waiting.position LIMIT ${limit}`;
    return runStatement<ScheduleRow>(this.settings.pool, statement, {});
  }

  /** The milliseconds until the earliest message is due, which are 0 or fewer if it is. Undefined if none waits. */
  async nextDueIn(signal: AbortSignal, { skipDue = false } = {}): Promise<number | undefined> {
    const where = skipDue ? `WHERE due_at > ${this.clock.statementStart()}` : '';
    const statement = `SELECT ${this.clock.millisecondsUntil('due_at')} AS wait
      FROM ${this.name} ${where} ORDER BY due_at LIMIT 1`;
    const options = { signal, indexScans: true };
    const [row] = await runStatement<{ wait: string }>(this.settings.pool, statement, options);
    return row && Number(row.wait);
  }

  /**
   * Moves up to `limit` due messages into the outbox, and resolves to their number and the time of the move. The move is
   * atomic and skips rows that are being cancelled or changed, so each message is either cancelled or sent. Instances take
   * turns, which keeps the order. PostgreSQL releases that lock without waiting for the app.
   */
  async moveDueToOutbox(limit: number, signal: AbortSignal): Promise<{ count: number; movedAt: number }> {
    const columns = 'format, exchange, routing_key, mandatory, properties, body';
    const notify = `CASE WHEN count(*) > 0 THEN pg_notify('${NOTIFY_CHANNEL}', ${escapeLiteral(this.outbox)})::text END`;
    const statement = `
      SELECT pg_advisory_xact_lock(${LOCK_CLASS}, ${escapeLiteral(this.name)}::regclass::oid::int);
      WITH move AS (SELECT ${this.clock.now()} AS moved_at), due AS (
        DELETE FROM ${this.name} WHERE ctid = ANY(ARRAY(
          SELECT ctid FROM ${this.name} WHERE due_at <= ${this.clock.statementStart()}
          ORDER BY due_at, position LIMIT ${limit} FOR UPDATE SKIP LOCKED))
        RETURNING *
      ), moved AS (
        INSERT INTO ${this.outbox} (${columns}, written_at, next_attempt_at)
        SELECT ${columns}, moved_at, moved_at FROM due, move ORDER BY due_at, position
      )
      SELECT count(*)::text AS count, ${this.settings.listen ? notify : 'NULL'} AS notified,
        (SELECT ${epochMilliseconds('moved_at')} FROM move) AS "movedAt" FROM due`;
    const options = { signal, indexScans: true };
    const [row] = await runStatement<{ count: string; movedAt: string }>(
      this.settings.pool,
      statement,
      options,
    );
    return { count: Number(row?.count), movedAt: Number(row?.movedAt) };
  }

  /** Whether the outbox still has more than `count` rows that were due by the millisecond `time`. */
  async outboxHasMoreThan(count: number, time: number, signal: AbortSignal): Promise<boolean> {
    const statement = `SELECT FROM ${this.outbox} WHERE next_attempt_at < '${new Date(time + 1).toISOString()}'
      ORDER BY next_attempt_at OFFSET ${count} LIMIT 1`;
    return (await runStatement(this.settings.pool, statement, { signal, indexScans: true })).length > 0;
  }

  /** The parameters `$1` to `$4`. Times are passed as text, which every ORM hands over unchanged. */
  private idAndTime(id: string, due: Due | undefined): (string | null)[] {
    return [
      id,
      due && 'deliverAt' in due ? new Date(due.deliverAt).toISOString() : null,
      due && 'delay' in due ? `${due.delay / 1000} seconds` : null,
      this.settings.listen ? this.name : null,
    ];
  }

  /** `$4` is the payload, or null for no NOTIFY. The cast is for Prisma, which cannot read `void`. */
  private notifyIfSoon(): string {
    return `CASE WHEN $4::text IS NOT NULL AND due_at < ${this.clock.now()} + interval '${NOTIFY_WITHIN} ms'
      THEN pg_notify('${NOTIFY_CHANNEL}', $4::text)::text END`;
  }
}
