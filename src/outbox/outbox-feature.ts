import { ignore } from '../util/async.js';
import { withStagingMiddleware } from '../publishing/two-step-middleware.js';
import type { OutboxStatus } from '../runtime/events.js';
import type { Runtime } from '../runtime/runtime.js';
import { PollingTask, type Poll } from '../postgres/polling-task.js';
import { NotificationListener } from '../postgres/notification-listener.js';
import {
  BEGIN_WITH_INDEX_SCANS,
  DATABASE_TIMEOUT,
  withDatabaseTimeout,
  inTransaction,
} from '../postgres/transactions.js';
import { Inbox } from './inbox.js';
import { InboxTable } from './inbox-table.js';
import { Outbox } from './outbox.js';
import type { OutboxSettings } from './outbox-options.js';
import { type OutboxCounts, OutboxTable } from './outbox-table.js';
import { Relay } from './relay.js';
import { prepareTables } from './table-definitions.js';

const CLEANUP_INTERVAL = 60_000;

/** Counting reads the whole backlog, so a long one is counted less often: a million rows every 10 s. */
const COUNTED_ROWS_PER_MS = 100;

/** Left for the last batch, when draining has used up `shutdown.timeout`. */
const MIN_FINAL_BATCH_TIME = 1000;

/** The outbox's parts, and the order of their start and stop: `prepare`, `start`, `stop`, `close`. */
export class OutboxFeature {
  readonly outbox: Outbox;
  readonly inbox: Inbox;
  private readonly outboxTable: OutboxTable;
  private readonly inboxTable: InboxTable;
  private readonly relay: PollingTask | undefined;
  private readonly listener: NotificationListener | undefined;
  /** All but the relay. */
  private readonly tasks: PollingTask[];
  private counts: OutboxCounts = { backlog: 0, refused: 0, oldestAge: 0 };
  private failure: string | undefined;
  private preparing: Promise<void> | undefined;

  constructor(
    private readonly runtime: Runtime,
    readonly settings: OutboxSettings,
  ) {
    const { pool } = settings;
    // Without a listener, the pool ends the process when the database drops an idle connection.
    pool.on('error', ignore);
    this.outboxTable = new OutboxTable(settings);
    this.inboxTable = new InboxTable(settings);
    this.tasks = [
      this.createTask((stopped) => this.countBacklog(stopped)),
      this.createTask((stopped) => this.cleanInbox(stopped)),
    ];

    // A pool of one, such as PGlite's, has no connection to spare for LISTEN. It needs none for its own writes:
    // a relay that is woken at the write gets the connection once the writer has committed.
    const isSingle = pool.options.max === 1;
    if (settings.relay) {
      const relay = new Relay(runtime, this.outboxTable, settings);
      this.relay = this.createTask((stopped) => relay.run(stopped));
      if (settings.listen && !isSingle) this.listener = this.listenFor(this.relay);
    }
    this.inbox = new Inbox(pool, this.inboxTable);
    this.outbox = new Outbox(
      pool,
      withStagingMiddleware(runtime.publisherDependencies),
      async (tx, message, delay) => {
        await this.outboxTable.insert(tx, message, delay);
        if (isSingle) this.relay?.wake();
      },
    );
  }

  /** Makes or checks the tables, once. */
  prepare(): Promise<void> {
    const { connectTimeout } = this.runtime.plan.settings.connection;
    return (this.preparing ??= prepareTables(this.settings, connectTimeout));
  }

  start(): void {
    this.relay?.start();
    for (const chore of this.tasks) chore.start();
  }

  /** Lets the handlers finish, relays one more batch, and hands back every connection. */
  async stop(): Promise<void> {
    await this.runtime.drain();
    await this.runtime.withShutdownDeadline(MIN_FINAL_BATCH_TIME, async (deadline) => {
      await Promise.all([
        this.relay?.stopAfterFinalPoll(deadline),
        ...this.tasks.map((chore) => chore.stop(deadline)),
      ]);
    });
    this.listener?.close();
  }

  close(): void {
    this.settings.pool.off('error', ignore);
  }

  status(): OutboxStatus {
    const { failure: reason } = this;
    const health = reason === undefined ? { state: 'up' as const } : { state: 'down' as const, reason };
    return { connection: this.runtime.name, ...health, ...this.counts };
  }

  private listenFor(relay: PollingTask): NotificationListener {
    const listener = new NotificationListener(this.settings.pool, this.outboxTable.name, {
      onNotification: (): void => relay.wake(),
      onLost: (): void => listening.wake(),
    });
    const listening: PollingTask = this.createTask((stopped) => listener.run(stopped));
    this.tasks.push(listening);
    return listener;
  }

  private async countBacklog(stopped: AbortSignal): Promise<number> {
    const { pool, pollInterval } = this.settings;
    const begin = 'BEGIN ISOLATION LEVEL READ COMMITTED';
    this.counts = await withDatabaseTimeout(DATABASE_TIMEOUT, stopped, (signal) =>
      inTransaction(pool, { begin, signal }, (client) => this.outboxTable.count(client)),
    );
    return Math.max(pollInterval, Math.ceil(this.counts.backlog / COUNTED_ROWS_PER_MS));
  }

  private async cleanInbox(stopped: AbortSignal): Promise<number> {
    const { pool, retention } = this.settings;
    const hasMore = await withDatabaseTimeout(DATABASE_TIMEOUT, stopped, (signal) =>
      inTransaction(pool, { begin: BEGIN_WITH_INDEX_SCANS, signal }, (client) =>
        this.inboxTable.deleteExpired(client),
      ),
    );
    return hasMore ? 0 : Math.min(retention, CLEANUP_INTERVAL);
  }

  private createTask(round: Poll): PollingTask {
    return new PollingTask(round, () => this.reportChange());
  }

  /** One event for an outage and one for its end, however many chores it hits. */
  private reportChange(): void {
    const wasUp = this.failure === undefined;
    this.failure = [this.relay, ...this.tasks].find((chore) => chore?.failure !== undefined)?.failure;
    if (wasUp === (this.failure === undefined)) return;
    this.runtime.report(
      this.failure === undefined ? { type: 'outbox.up' } : { type: 'outbox.down', reason: this.failure },
    );
  }
}
