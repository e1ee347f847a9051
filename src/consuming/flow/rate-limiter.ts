import type { RateLimitSettings } from '../../config/settings.js';
import type { Clock } from '../../util/clock.js';
import { WaitQueue } from '../../util/wait-queue.js';

/** The rate limit's window is made 2% longer, because a handler starts a short, varying time after it is admitted. */
const MARGIN = 1.02;

/**
 * Timers fire late, so starts missed within this many ms are made up for. Otherwise high rates could not be reached.
 */
const CATCH_UP = 20;

/** Allows at most `max` handler starts in any window of `per` ms, evenly spaced. */
export class RateLimiter {
  private readonly waiters = new WaitQueue();
  private readonly window: number;
  private readonly spacing: number;
  /** The times of the last `max` handler starts, as a ring buffer. */
  private readonly starts: number[] = [];
  private oldest = 0;
  private nextSpaced = -Infinity;
  private cancelTimer: (() => void) | undefined;

  constructor(
    private readonly settings: RateLimitSettings,
    private readonly clock: Clock,
  ) {
    this.window = settings.per * MARGIN;
    this.spacing = this.window / settings.max;
  }

  /** The monotonic time at which the rate limit allows the next start. */
  get dueAt(): number {
    return Math.max(this.nextSpaced, (this.starts[this.oldest] ?? -Infinity) + this.window);
  }

  acquire(): Promise<boolean> {
    const turn = this.waiters.wait();
    // At a low rate, do not make up for idle time, which would put the next two starts too close together.
    if (!this.cancelTimer) this.admitDue(this.spacing < CATCH_UP ? CATCH_UP : 0);
    return turn;
  }

  cancelWaiting(): void {
    this.cancelTimer?.();
    this.cancelTimer = undefined;
    this.waiters.wakeAll(false);
  }

  private admitDue(catchUp: number): void {
    const now = this.clock.monotonic();
    this.cancelTimer = undefined;
    while (this.waiters.length > 0) {
      const due = this.dueAt;
      if (due > now) {
        this.cancelTimer = this.clock.after(due - now, () => this.admitDue(CATCH_UP));
        return;
      }
      this.nextSpaced = Math.max(this.nextSpaced, now - catchUp) + this.spacing;
      this.starts[this.oldest] = now;
      this.oldest = (this.oldest + 1) % this.settings.max;
      this.waiters.wakeNext();
    }
  }
}
