import type { NextPoll } from '../../postgres/polling-task.js';
import { sleep } from '../../util/async.js';
import { systemClock } from '../../util/clock.js';
import { NOTIFY_WITHIN } from './schedule-table.js';
import type { Schedules } from './schedules.js';

const BATCH_ROWS = 1000;

/** The least time between polls, in milliseconds, so that a steady flow of due messages is moved in batches. */
const MIN_POLL_GAP = 20;

/** How soon to look again at due messages that stayed: their rows are locked, or the broker is down. */
const RETRY_INTERVAL = 250;

interface MoverOptions {
  readonly pollInterval: number;
  readonly isVirtualTime: boolean;
  readonly brokerIsUp: () => boolean;
  readonly onMoved: () => void;
}

/**
 * Moves scheduled messages into the outbox when they are due. A burst is moved only as fast as the relay publishes it, so
 * that a row which is written meanwhile waits for a few batches and not for the whole burst.
 */
export class DueMessageMover {
  private readonly pollInterval: number;
  private nextPollAt = 0;
  /** Set after a full batch: when it was moved, and the last pause in waiting for the relay to publish it. */
  private burst: { readonly movedAt: number; pause: number } | undefined;

  constructor(
    private readonly schedules: Schedules,
    private readonly options: MoverOptions,
  ) {
    this.pollInterval = Math.min(options.pollInterval, NOTIFY_WITHIN / 2);
  }

  async run(stopped: AbortSignal): Promise<NextPoll> {
    const { table, tables } = this.schedules;
    const retryInterval = Math.min(this.pollInterval, RETRY_INTERVAL);
    // During a broker outage the messages stay in their table, where they can still be cancelled.
    if (!this.options.brokerIsUp()) return retryInterval;
    await this.keepGap(stopped);
    if (!(await tables.exist(stopped))) return this.pollInterval;
    if (this.burst && (await table.outboxHasMoreThan(BATCH_ROWS, this.burst.movedAt, stopped)))
      return (this.burst.pause = Math.min(this.burst.pause + MIN_POLL_GAP / 2, retryInterval));
    this.burst = undefined;
    const dueIn = await table.nextDueIn(stopped);
    if (dueIn === undefined || dueIn > 0) return { pause: this.pollInterval, dueIn };
    const { count: moved, movedAt } = await table.moveDueToOutbox(BATCH_ROWS, stopped);
    if (moved === 0)
      return { pause: retryInterval, dueIn: await table.nextDueIn(stopped, { skipDue: true }) };
    if (moved === BATCH_ROWS && !this.options.isVirtualTime) {
      this.nextPollAt = 0;
      this.burst = { movedAt, pause: 0 };
    }
    this.options.onMoved();
    return 0;
  }

  private async keepGap(stopped: AbortSignal): Promise<void> {
    if (this.options.isVirtualTime) return;
    const wait = this.nextPollAt - systemClock.monotonic();
    if (wait > 0) await sleep(systemClock, wait, stopped);
    this.nextPollAt = systemClock.monotonic() + MIN_POLL_GAP;
  }
}
