import type { RateLimitSettings } from '../../config/settings.js';
import type { Clock } from '../../util/clock.js';
import { WaitQueue } from '../../util/wait-queue.js';

/** A handler starts a moment after it is let in, and that moment varies. A slightly longer window absorbs it. */
const MARGIN = 1.02;

/** Timers fire late. Starts that were due this recently are made up for, or fast rates could not be reached. */
const CATCH_UP = 20;

/** At most `max` starts in any window of `per`, evenly spread. */
export class RateLimiter {
  private readonly waiters = new WaitQueue();
  private readonly window: number;
  private readonly spacing: number;
  /** The times of the last `max` starts, as a ring. */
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

  /** When the next start is allowed, on the monotonic scale. */
  get dueAt(): number {
    return Math.max(this.nextSpaced, (this.starts[this.oldest] ?? -Infinity) + this.window);
  }

  acquire(): Promise<boolean> {
    const turn = this.waiters.wait();
    // At a slow rate, a start after an idle time must not pull the next one closer.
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
