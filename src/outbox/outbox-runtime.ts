import { ignore } from '../util/async.js';
import { withStagingMiddleware } from '../publishing/two-step-middleware.js';
import type { OutboxStatus } from '../runtime/events.js';
import type { Runtime } from '../runtime/runtime.js';
import { Chore, type Round } from './chore.js';
import { CommitListener } from './commit-listener.js';
import { BY_INDEX, DATABASE_TIMEOUT, inTime, inTransaction } from './database.js';
import { Inbox } from './inbox.js';
import { InboxTable } from './inbox-table.js';
import { Outbox } from './outbox.js';
import type { OutboxSettings } from './outbox-options.js';
import { type Backlog, OutboxTable } from './outbox-table.js';
import { Relay } from './relay.js';
import { prepareTables } from './tables.js';

const SWEEP_INTERVAL = 60_000;

/** Counting reads the whole backlog, so a long one is counted less often: a million rows every 10 s. */
const COUNTED_ROWS_PER_MS = 100;

/** Left for the last batch, when draining has used up `shutdown.timeout`. */
const LAST_BATCH = 1000;

/** The outbox's parts, and the order of their start and stop: `prepare`, `start`, `stop`, `close`. */
export class OutboxRuntime {
  readonly outbox: Outbox;
  readonly inbox: Inbox;
  private readonly outboxTable: OutboxTable;
  private readonly inboxTable: InboxTable;
  private readonly relay: Chore | undefined;
  private readonly listener: CommitListener | undefined;
  /** All but the relay. */
  private readonly chores: Chore[];
  private backlog: Backlog = { backlog: 0, refused: 0, oldestAge: 0 };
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
    this.chores = [
      this.chore((stopped) => this.measure(stopped)),
      this.chore((stopped) => this.sweep(stopped)),
    ];

    // A pool of one, such as PGlite's, has no connection to spare for LISTEN. It needs none for its own writes:
    // a relay that is woken at the write gets the connection once the writer has committed.
    const isSingle = pool.options.max === 1;
    if (settings.relay) {
      const relay = new Relay(runtime, this.outboxTable, settings);
      this.relay = this.chore((stopped) => relay.run(stopped));
      if (settings.listen && !isSingle) this.listener = this.listenFor(this.relay);
    }
    this.inbox = new Inbox(pool, this.inboxTable);
    this.outbox = new Outbox(
      pool,
      withStagingMiddleware(runtime.publisherParts),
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
    for (const chore of this.chores) chore.start();
  }

  /** Lets the handlers finish, relays one more batch, and hands back every connection. */
  async stop(): Promise<void> {
    await this.runtime.drain();
    await this.runtime.withinShutdown(LAST_BATCH, async (deadline) => {
      await Promise.all([this.relay?.finish(deadline), ...this.chores.map((chore) => chore.stop(deadline))]);
    });
    this.listener?.close();
  }

  close(): void {
    this.settings.pool.off('error', ignore);
  }

  status(): OutboxStatus {
    const { failure: reason } = this;
    const health = reason === undefined ? { state: 'up' as const } : { state: 'down' as const, reason };
    return { connection: this.runtime.name, ...health, ...this.backlog };
  }

  private listenFor(relay: Chore): CommitListener {
    const listener = new CommitListener(this.settings.pool, this.outboxTable.name, {
      onCommit: (): void => relay.wake(),
      onLost: (): void => listening.wake(),
    });
    const listening: Chore = this.chore((stopped) => listener.run(stopped));
    this.chores.push(listening);
    return listener;
  }

  private async measure(stopped: AbortSignal): Promise<number> {
    const { pool, pollInterval } = this.settings;
    const begin = 'BEGIN ISOLATION LEVEL READ COMMITTED';
    this.backlog = await inTime(DATABASE_TIMEOUT, stopped, (signal) =>
      inTransaction(pool, { begin, signal }, (client) => this.outboxTable.measure(client)),
    );
    return Math.max(pollInterval, Math.ceil(this.backlog.backlog / COUNTED_ROWS_PER_MS));
  }

  private async sweep(stopped: AbortSignal): Promise<number> {
    const { pool, retention } = this.settings;
    const hasMore = await inTime(DATABASE_TIMEOUT, stopped, (signal) =>
      inTransaction(pool, { begin: BY_INDEX, signal }, (client) => this.inboxTable.sweep(client)),
    );
    return hasMore ? 0 : Math.min(retention, SWEEP_INTERVAL);
  }

  private chore(round: Round): Chore {
    return new Chore(round, () => this.reportChange());
  }

  /** One event for an outage and one for its end, however many chores it hits. */
  private reportChange(): void {
    const wasUp = this.failure === undefined;
    this.failure = [this.relay, ...this.chores].find((chore) => chore?.failure !== undefined)?.failure;
    if (wasUp === (this.failure === undefined)) return;
    this.runtime.report(
      this.failure === undefined ? { type: 'outbox.up' } : { type: 'outbox.down', reason: this.failure },
    );
  }
}
