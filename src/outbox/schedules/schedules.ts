import type { Pool } from 'pg';
import { type Codecs, JSON_TYPE } from '../../message/codecs.js';
import type { MessageHeaders, OutgoingMessage } from '../../message/message.js';
import type { DatabaseClock } from '../../postgres/database-clock.js';
import { TablesOnDemand } from '../../postgres/tables-on-demand.js';
import type { SqlTransaction } from '../../postgres/transactions.js';
import { restoreProperties } from '../stored-properties.js';
import { type OutboxLocation, SCHEDULE_FORMAT, scheduleTables } from './definitions.js';
import { checkFilter, type Due, type ScheduleFilter } from './schedule-input.js';
import { type ScheduleRow, ScheduleTable } from './schedule-table.js';

/** A message that waits under a `scheduleId`. */
export interface ScheduledMessage {
  readonly scheduleId: string;
  readonly messageId: string;
  readonly deliverAt: Date;
  /** The exchange's name on the broker. Empty for a message that is sent to a queue, whose name is the routing key. */
  readonly exchange: string;
  readonly routingKey: string;
  readonly headers: MessageHeaders;
  /** Decoded as it is for a handler. Undefined if the body is larger than 64 KiB, or if no codec can decode it. */
  readonly payload: unknown;
  /** The size of the body, in bytes. */
  readonly size: number;
  /** Pass this as `after` to list the messages that follow. */
  readonly cursor: string;
}

interface SchedulesOptions extends OutboxLocation {
  readonly pool: Pool;
  readonly listen: boolean;
  readonly createTables: boolean;
  /** How long checking or creating the tables may take, in milliseconds. */
  readonly timeout: number;
  readonly clock: DatabaseClock;
  readonly codecs: Codecs;
  /** Called when the background task should poll now, because no NOTIFY will tell it of a change. */
  readonly wake: () => void;
}

/** Writes, changes and lists scheduled messages. It needs no broker and no Nest, so the `warren` command uses it too. */
export class Schedules {
  readonly table: ScheduleTable;
  readonly tables: TablesOnDemand;

  constructor(private readonly options: SchedulesOptions) {
    this.table = new ScheduleTable(options, options.clock);
    const owner = {
      moduleName: 'OutboxModule',
      sqlFunction: 'outboxSql({ step: 2 })',
      format: SCHEDULE_FORMAT,
    };
    this.tables = new TablesOnDemand({ ...options, ...owner }, scheduleTables(options), options.wake);
  }

  async write(tx: SqlTransaction, id: string, message: OutgoingMessage, due: Due): Promise<void> {
    await this.tables.ensureFor(tx);
    await this.table.write(tx, id, message, due);
    this.wakeWithoutListener();
  }

  async cancel(tx: SqlTransaction, id: string): Promise<boolean> {
    await this.tables.ensureFor(tx);
    return this.table.change(tx, id, undefined);
  }

  async reschedule(tx: SqlTransaction, id: string, due: Due): Promise<boolean> {
    await this.tables.ensureFor(tx);
    const wasWaiting = await this.table.change(tx, id, due);
    this.wakeWithoutListener();
    return wasWaiting;
  }

  async list(filter: ScheduleFilter | undefined): Promise<ScheduledMessage[]> {
    const checked = checkFilter(filter);
    if (!(await this.tables.exist())) return [];
    return (await this.table.list(checked)).map((row) => this.describe(row));
  }

  /** A pool with one connection cannot LISTEN. The task that is woken gets the connection after the writer's commit. */
  private wakeWithoutListener(): void {
    if (this.options.pool.options.max === 1) this.options.wake();
  }

  private describe(row: ScheduleRow): ScheduledMessage {
    const { scheduleId, exchange, routingKey, body, deliverAt, position } = row;
    const properties = restoreProperties(row.properties);
    let payload: unknown;
    try {
      if (body) payload = this.options.codecs.decode({ properties, content: body }, JSON_TYPE);
    } catch {
      // One body that needs an unknown codec must not hide the other messages.
    }
    return {
      scheduleId,
      messageId: properties.messageId ?? '',
      deliverAt: new Date(Number(deliverAt)),
      exchange,
      routingKey,
      headers: properties.headers,
      payload,
      size: Number(row.size),
      cursor: `${deliverAt}-${position}`,
    };
  }
}
