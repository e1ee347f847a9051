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

/** Moves scheduled messages into the outbox when they are due. Any number of instances can do so at once. */
export class DueMessageMover {
  private readonly pollInterval: number;
  private nextPollAt = 0;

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
    if (!(await tables.exist(stopped))) return this.options.pollInterval;
    const dueIn = await table.nextDueIn(stopped);
    if (dueIn === undefined || dueIn > 0) return { pause: this.pollInterval, dueIn };
    const moved = await table.moveDueToOutbox(BATCH_ROWS, stopped);
    if (moved === 0)
      return { pause: retryInterval, dueIn: await table.nextDueIn(stopped, { skipDue: true }) };
    if (moved === BATCH_ROWS) this.nextPollAt = 0;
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
