import type { OnApplicationShutdown } from '@nestjs/common';
import { NotificationListener } from '../postgres/notification-listener.js';
import { type Poll, PollingTask } from '../postgres/polling-task.js';
import { BEGIN_WITH_INDEX_SCANS, inTimedTransaction } from '../postgres/transactions.js';
import { withStagingMiddleware } from '../publishing/two-step-middleware.js';
import type { FeatureStatus, RabbitEvent } from '../runtime/events.js';
import type { Feature } from '../runtime/feature.js';
import type { Runtime } from '../runtime/runtime.js';
import { ignore } from '../util/async.js';
import { Inbox } from './inbox.js';
import { InboxTable } from './inbox-table.js';
import { Outbox } from './outbox.js';
import type { OutboxSettings } from './outbox-options.js';
import { NOTIFY_CHANNEL, type OutboxCounts, OutboxTable } from './outbox-table.js';
import { Relay } from './relay.js';
import { prepareOutboxTables } from './table-definitions.js';

const CLEANUP_INTERVAL = 60_000;

/** Counting scans the outbox table, so a large backlog is counted less often: a million rows every 10 s. */
const COUNTED_ROWS_PER_MS = 100;

/** Builds the outbox and the inbox, and runs their background tasks: relaying, listening, counting and cleanup. */
export class OutboxFeature implements Feature, OnApplicationShutdown {
  readonly outbox: Outbox;
  readonly inbox: Inbox;
  private readonly outboxTable: OutboxTable;
  private readonly inboxTable: InboxTable;
  private readonly relay: PollingTask | undefined;
  private readonly listener: NotificationListener | undefined;
  private readonly tasks: PollingTask[] = [];
  private counts: OutboxCounts = { backlog: 0, refused: 0, oldestAge: 0 };
  private failure: string | undefined;
  private preparing: Promise<void> | undefined;

  constructor(
    private readonly runtime: Runtime,
    readonly settings: OutboxSettings,
  ) {
    const { pool } = settings;
    // Without an error listener, the `pg` pool ends the process when the database drops an idle connection.
    pool.on('error', ignore);
    this.outboxTable = new OutboxTable(settings);
    this.inboxTable = new InboxTable(settings);
    this.tasks.push(this.createTask((signal) => this.countBacklog(signal)));
    this.tasks.push(this.createTask((signal) => this.cleanInbox(signal)));

    // A pool with one connection, such as PGlite's, cannot spare it for LISTEN. Each write wakes the relay directly
    // instead, and the relay gets the connection once the writer has committed.
    const hasOneConnection = pool.options.max === 1;
    if (settings.relay) {
      const relay = new Relay(runtime, this.outboxTable, settings);
      this.relay = this.createTask((signal) => relay.run(signal));
      if (settings.listen && !hasOneConnection) this.listener = this.listenFor(this.relay);
    }
    this.inbox = new Inbox(pool, this.inboxTable);
    const dependencies = withStagingMiddleware(runtime.publisherDependencies);
    this.outbox = new Outbox(pool, dependencies, async (tx, message, delay) => {
      await this.outboxTable.insert(tx, message, delay);
      if (hasOneConnection) this.relay?.wake();
    });
  }

  prepare(): Promise<void> {
    const { connectTimeout } = this.runtime.plan.settings.connection;
    return (this.preparing ??= prepareOutboxTables(this.settings, connectTimeout));
  }

  start(): void {
    for (const task of [this.relay, ...this.tasks]) task?.start();
  }

  /** Relays one last batch, and returns every database connection to the pool. */
  async stop(deadline: AbortSignal): Promise<void> {
    const tasks = this.tasks.map((task) => task.stop(deadline));
    await Promise.all([this.relay?.stopAfterFinalPoll(deadline), ...tasks]);
    this.listener?.close();
  }

  onApplicationShutdown(): void {
    this.settings.pool.off('error', ignore);
  }

  status(): FeatureStatus {
    const { failure: reason } = this;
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
    const line = `Row ${event.row} of the outbox was not published, and is retried in ${event.delay} ms (attempts: ${event.attempts}): ${event.reason}`;
    logger.write('error', 'refused messages of the outbox', line);
  };

  private listenFor(relay: PollingTask): NotificationListener {
    const listener = new NotificationListener(this.settings.pool, {
      channel: NOTIFY_CHANNEL,
      payload: this.outboxTable.name,
      onNotification: (): void => relay.wake(),
      onLost: (): void => listening.wake(),
    });
    const listening: PollingTask = this.createTask((signal) => listener.run(signal));
    this.tasks.push(listening);
    return listener;
  }

  private async countBacklog(signal: AbortSignal): Promise<number> {
    const { pool, pollInterval } = this.settings;
    const begin = 'BEGIN ISOLATION LEVEL READ COMMITTED';
    this.counts = await inTimedTransaction(pool, { begin, signal }, (tx) => this.outboxTable.count(tx));
    return Math.max(pollInterval, Math.ceil(this.counts.backlog / COUNTED_ROWS_PER_MS));
  }

  private async cleanInbox(signal: AbortSignal): Promise<number> {
    const { pool, retention } = this.settings;
    const options = { begin: BEGIN_WITH_INDEX_SCANS, signal };
    const hasMore = await inTimedTransaction(pool, options, (tx) => this.inboxTable.deleteExpired(tx));
    return hasMore ? 0 : Math.min(retention, CLEANUP_INTERVAL);
  }

  private createTask(poll: Poll): PollingTask {
    return new PollingTask(poll, () => this.reportChange());
  }

  /** Reports one `outbox.down` and one `outbox.up` event per database outage, however many tasks fail during it. */
  private reportChange(): void {
    const wasUp = this.failure === undefined;
    this.failure = [this.relay, ...this.tasks].find((task) => task?.failure !== undefined)?.failure;
    if (wasUp === (this.failure === undefined)) return;
    this.runtime.report(
      this.failure === undefined ? { type: 'outbox.up' } : { type: 'outbox.down', reason: this.failure },
    );
  }
}
