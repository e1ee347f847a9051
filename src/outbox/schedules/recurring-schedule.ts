import type { Pool, PoolClient } from 'pg';
import type { ScheduleSettings } from '../../config/settings.js';
import { type DatabaseClock, epochMilliseconds } from '../../postgres/database-clock.js';
import type { NextPoll } from '../../postgres/polling-task.js';
import { DATABASE_TIMEOUT } from '../../postgres/pool.js';
import { inTimedTransaction } from '../../postgres/transactions.js';
import { CronTimes } from '../../util/cron.js';
import type { Outbox } from '../outbox.js';
import { SCHEDULE_FORMAT } from './definitions.js';

/** A running instance that is later than this, as after a database outage, treats the time as missed. */
const MAX_LATENESS = 60_000;

/** How many of the latest missed times each `missed` setting sends. */
const MISSED_TO_SEND = { skip: 0, once: 1, all: 1000 };

/** A long wait is checked against the database's clock this often, since the two clocks may drift apart. */
const CLOCK_CHECK_INTERVAL = 600_000;

/** The idle timeout frees the schedule's row if the instance that has locked it freezes or disappears. */
const BEGIN = `BEGIN ISOLATION LEVEL READ COMMITTED;
  SET LOCAL idle_in_transaction_session_timeout = ${DATABASE_TIMEOUT}`;

interface RecurringDependencies {
  readonly pool: Pool;
  /** The quoted name of the table that has a row for each recurring schedule. */
  readonly table: string;
  readonly clock: DatabaseClock;
  readonly outbox: Outbox;
  readonly onWritten: () => void;
}

interface Start {
  /** When this instance first read the schedule's row. */
  readonly startedAt: number;
  /** When this cron expression and time zone were first deployed. Earlier times were not missed. */
  readonly definedAt: number;
}

/**
 * Writes the messages of one recurring schedule to the outbox. The schedule's row holds the last time that fired. It is
 * locked and updated in the transaction that writes the messages, so each time fires once among all instances.
 */
export class RecurringSchedule {
  private readonly times: CronTimes;
  private start: Start | undefined;

  constructor(
    private readonly schedule: ScheduleSettings,
    private readonly deps: RecurringDependencies,
  ) {
    this.times = new CronTimes(schedule.cron, schedule.timeZone);
  }

  async run(stopped: AbortSignal): Promise<NextPoll> {
    const { pool, clock, onWritten } = this.deps;
    const options = { begin: BEGIN, signal: stopped };
    const start = (this.start ??= await inTimedTransaction(pool, options, (tx) => this.register(tx)));
    const { fired, dueIn } = await inTimedTransaction(pool, options, (tx) => this.fire(tx, start));
    if (fired) onWritten();
    return { pause: clock.isVirtual ? Infinity : CLOCK_CHECK_INTERVAL, dueIn };
  }

  private async register(tx: PoolClient): Promise<Start> {
    const { key, cron, timeZone } = this.schedule;
    const now = this.deps.clock.statementStart();
    const { rows } = await tx.query<Record<keyof Start, string>>(
      `INSERT INTO ${this.deps.table} AS known (key, format, definition, defined_at, last_time)
       VALUES ($1, ${SCHEDULE_FORMAT}, $2, ${now}, ${now})
       ON CONFLICT (key) DO UPDATE SET definition = $2,
         defined_at = CASE WHEN known.definition = $2 THEN known.defined_at ELSE ${now} END
       RETURNING ${epochMilliseconds(now)} AS "startedAt", ${epochMilliseconds('defined_at')} AS "definedAt"`,
      [key, `${cron} ${timeZone}`],
    );
    return { startedAt: Number(rows[0]!.startedAt), definedAt: Number(rows[0]!.definedAt) };
  }

  private async fire(tx: PoolClient, start: Start): Promise<{ fired: boolean; dueIn: number | undefined }> {
    const { table, clock, outbox } = this.deps;
    const { key, exchange, routingKey, payload, headers, partitionKey } = this.schedule;
    const lock = `SELECT ${epochMilliseconds('last_time')} AS last FROM ${table} WHERE key = $1 FOR UPDATE`;
    const [row] = (await tx.query<{ last: string }>(lock, [key])).rows;
    if (!row) {
      // The row was deleted by hand, so the schedule starts again from now.
      this.start = undefined;
      return { fired: false, dueIn: 0 };
    }
    const readClock = async (): Promise<number> =>
      Number(
        (await tx.query<{ now: string }>(`SELECT ${epochMilliseconds(clock.now())} AS now`)).rows[0]!.now,
      );

    const now = await readClock();
    const due = this.dueTimes(Math.max(Number(row.last), start.definedAt), start.startedAt, now);
    for (const time of due) {
      const messageId = `${key}@${new Date(time).toISOString()}`;
      await outbox.publish(tx, exchange, routingKey, payload, {
        messageId,
        partitionKey,
        headers: structuredClone(headers),
      });
    }
    const last = due.at(-1);
    if (last !== undefined)
      await tx.query(`UPDATE ${table} SET last_time = $2 WHERE key = $1`, [
        key,
        new Date(last).toISOString(),
      ]);
    const [next] = this.times.next(1, now);
    const dueIn = next === undefined ? undefined : next - (due.length > 1 ? await readClock() : now);
    return { fired: last !== undefined, dueIn };
  }

  /** Skipped times are not recorded, because an instance that was running at such a time may be about to fire it. */
  private dueTimes(last: number, startedAt: number, now: number): number[] {
    const missedUntil = Math.min(Math.max(startedAt, now - MAX_LATENESS), now);
    return [
      ...this.times.last(MISSED_TO_SEND[this.schedule.missed], last, missedUntil),
      ...this.times.next(Infinity, Math.max(last, missedUntil), now),
    ];
  }
}
