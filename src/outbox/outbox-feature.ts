import type { OnApplicationShutdown } from '@nestjs/common';
import type { Pool } from 'pg';
import { BackgroundTasks } from '../postgres/background-tasks.js';
import { DatabaseClock } from '../postgres/database-clock.js';
import { NotificationListener } from '../postgres/notification-listener.js';
import type { PollingTask } from '../postgres/polling-task.js';
import { DATABASE_TIMEOUT } from '../postgres/pool.js';
import { BEGIN_WITH_INDEX_SCANS, inTimedTransaction } from '../postgres/transactions.js';
import { withVirtualWaits } from '../postgres/virtual-time-pool.js';
import { withStagingMiddleware } from '../publishing/two-step-middleware.js';
import type { FeatureStatus, RabbitEvent } from '../runtime/events.js';
import type { Feature } from '../runtime/feature.js';
import type { Runtime } from '../runtime/runtime.js';
import { ignore } from '../util/async.js';
import type { Clock } from '../util/clock.js';
import { Inbox } from './inbox.js';
import { InboxTable } from './inbox-table.js';
import { Outbox } from './outbox.js';
import type { OutboxSettings } from './outbox-options.js';
import { NOTIFY_CHANNEL, type OutboxCounts, OutboxTable } from './outbox-table.js';
import { Relay } from './relay.js';
import { scheduleNames } from './schedules/definitions.js';
import { DueMessageMover } from './schedules/due-message-mover.js';
import { RecurringSchedule } from './schedules/recurring-schedule.js';
import { Schedules } from './schedules/schedules.js';
import { prepareOutboxTables } from './table-definitions.js';

const CLEANUP_INTERVAL = 60_000;

/** Counting scans the outbox table, so a large backlog is counted less often: a million rows every 10 s. */
const COUNTED_ROWS_PER_MS = 100;

const always = (): boolean => true;

/** Builds the outbox, the inbox and the schedules, and runs their background tasks. */
export class OutboxFeature implements Feature, OnApplicationShutdown {
  readonly sendsSchedules = true;
  readonly outbox: Outbox;
  readonly inbox: Inbox;
  readonly inboxTable: InboxTable;
  readonly schedules: Schedules;
  readonly tasks: BackgroundTasks;
  readonly pool: Pool;
  readonly databaseClock: DatabaseClock;
  private readonly clock: Clock;
  private readonly outboxTable: OutboxTable;
  private relayTask: PollingTask | undefined;
  private scheduleTask: PollingTask | undefined;
  private listener: NotificationListener | undefined;
  private counts: OutboxCounts = { backlog: 0, refused: 0, oldestAge: 0 };
  private nextCleanupAt = 0;
  private preparing: Promise<void> | undefined;

  constructor(
    private readonly runtime: Runtime,
    readonly settings: OutboxSettings,
  ) {
    // Without an error listener, the `pg` pool ends the process when the database drops an idle connection.
    settings.pool.on('error', ignore);
    const clock = (this.clock = runtime.transport.clock);
    const pool = (this.pool = clock.virtual ? withVirtualWaits(settings.pool, clock.virtual) : settings.pool);
    this.databaseClock = new DatabaseClock(clock);
    this.outboxTable = new OutboxTable({ ...settings, pool }, this.databaseClock);
    this.inboxTable = new InboxTable(settings, this.databaseClock);
    this.schedules = new Schedules({
      ...settings,
      pool,
      timeout: runtime.plan.settings.connection.connectTimeout,
      clock: this.databaseClock,
      codecs: runtime.publisherDependencies.codecs,
      wake: (): void => this.scheduleTask?.wake(),
    });
    this.inbox = new Inbox(pool, this.inboxTable);
    this.outbox = new Outbox(
      pool,
      withStagingMiddleware(runtime.publisherDependencies),
      async (tx, message, delay) => {
        await this.outboxTable.insert(tx, message, delay);
        // A pool with one connection, such as PGlite's, cannot spare it for LISTEN. Each write wakes the relay directly
        // instead, and the relay gets the connection once the writer has committed.
        if (pool.options.max === 1) this.relayTask?.wake();
      },
      this.schedules,
    );

    this.tasks = new BackgroundTasks(clock, (reason) =>
      runtime.report(reason === undefined ? { type: 'outbox.up' } : { type: 'outbox.down', reason }),
    );
    if (settings.relay) this.addRelayTasks();
    // An instance that only writes has no polls that would notice the schedule tables, so it looks when it uses them.
    else
      this.scheduleTask = this.tasks.add((signal) =>
        this.schedules.tables.exist(signal).then(() => Infinity),
      );
    this.addRecurringTasks();
    this.tasks.add((signal) => this.countBacklog(signal), { runsBeforeIdle: always });
    this.tasks.add((signal) => this.cleanInbox(signal), {
      runsBeforeIdle: () => clock.now() >= this.nextCleanupAt,
    });
  }

  prepare(): Promise<void> {
    const { connection, schedules } = this.runtime.plan.settings;
    return (this.preparing ??= prepareOutboxTables(this.settings, connection.connectTimeout).then(() =>
      schedules.length > 0 ? this.schedules.tables.prepare() : undefined,
    ));
  }

  start(): void {
    this.tasks.start();
  }

  /** Relays one last batch, and returns every database connection to the pool. */
  async stop(deadline: AbortSignal): Promise<void> {
    await this.tasks.stop(deadline);
    this.listener?.close();
  }

  onApplicationShutdown(): void {
    this.settings.pool.off('error', ignore);
  }

  status(): FeatureStatus {
    const { failure: reason } = this.tasks;
    const health = reason === undefined ? { state: 'up' as const } : { state: 'down' as const, reason };
    return { outbox: { connection: this.runtime.name, ...health, ...this.counts } };
  }

  readonly onEvent = (event: RabbitEvent): void => {
    const logger = this.runtime.eventLogger;
    if (event.type === 'outbox.down')
      logger.write(
        'warn',
        'outages',
        `The outbox cannot use its database, and keeps trying: ${event.reason}`,
      );
    if (event.type === 'outbox.up')
      logger.write('log', 'reconnections', 'The outbox can use its database again');
    if (event.type !== 'outbox.refused') return;
    this.clock.virtual?.checkAgain();
    const line = `Row ${event.row} of the outbox was not published, and is retried in ${event.delay} ms (attempts: ${event.attempts}): ${event.reason}`;
    logger.write('error', 'refused messages of the outbox', line);
  };

  private addRelayTasks(): void {
    const { pool, schedules, settings } = this;
    const relay = new Relay(this.runtime, this.outboxTable, { ...settings, pool });
    const relayTask = (this.relayTask = this.tasks.add((...args) => relay.run(...args), {
      hasFinalPoll: true,
      runsBeforeIdle: always,
    }));
    const mover = new DueMessageMover(schedules, {
      pollInterval: settings.pollInterval,
      isVirtualTime: this.databaseClock.isVirtual,
      brokerIsUp: (): boolean => relay.brokerIsUp(),
      onMoved: (): void => this.wakeRelay(),
    });
    const moverTask = (this.scheduleTask = this.tasks.add((signal) => mover.run(signal), {
      runsBeforeIdle: always,
    }));
    if (!settings.listen || pool.options.max === 1) return;

    const listener = (this.listener = new NotificationListener(pool, {
      channel: NOTIFY_CHANNEL,
      callbacks: new Map([
        [this.outboxTable.name, (): void => relayTask.wake()],
        [schedules.table.name, (): void => moverTask.wake()],
      ]),
      onLost: (): void => listening.wake(),
    }));
    const listening: PollingTask = this.tasks.add((signal) => listener.run(signal));
  }

  private addRecurringTasks(): void {
    const { pool, outbox, databaseClock: clock } = this;
    const table = scheduleNames(this.settings).recurring;
    const deps = { pool, table, clock, outbox, onWritten: (): void => this.wakeRelay() };
    for (const settings of this.runtime.plan.settings.schedules) {
      const schedule = new RecurringSchedule(settings, deps);
      this.tasks.add((signal) => schedule.run(signal));
    }
  }

  /** Under a `MemoryBroker`, this also wakes the relays of the test's other apps. */
  private wakeRelay(): void {
    this.relayTask?.wake();
    this.clock.virtual?.checkAgain();
  }

  private async countBacklog(signal: AbortSignal): Promise<number> {
    this.counts = await this.outboxTable.count(signal);
    return Math.max(this.settings.pollInterval, Math.ceil(this.counts.backlog / COUNTED_ROWS_PER_MS));
  }

  private async cleanInbox(signal: AbortSignal): Promise<number> {
    // The idle timeout frees the deleted rows if this instance freezes, because a duplicate would wait for them.
    const begin = `${BEGIN_WITH_INDEX_SCANS}; SET LOCAL idle_in_transaction_session_timeout = ${DATABASE_TIMEOUT}`;
    const options = { begin, signal };
    const hasMore = await inTimedTransaction(this.pool, options, (tx) => this.inboxTable.deleteExpired(tx));
    const pause = hasMore ? 0 : Math.min(this.settings.retention, CLEANUP_INTERVAL);
    this.nextCleanupAt = this.clock.now() + pause;
    return pause;
  }
}
