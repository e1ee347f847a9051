import type { RateLimitSettings } from '../../config/settings.js';
import type { Clock } from '../../message/clock.js';
import { WaitingLine } from './waiting-line.js';

/** A handler starts a moment after it is let in, and that moment varies. A slightly longer window absorbs it. */
const MARGIN = 1.02;

/** Timers fire late. Starts that were due this recently are made up for, or fast rates could not be reached. */
const CATCH_UP = 20;

/** At most `max` starts in any window of `per`, evenly spread. */
export class RateLimit {
  private readonly line = new WaitingLine();
  private readonly window: number;
  /** The times of the last `max` starts, as a ring. */
  private readonly starts: number[] = [];
  private oldest = 0;
  private nextDue = -Infinity;
  private cancelTimer: (() => void) | undefined;

  constructor(
    private readonly settings: RateLimitSettings,
    private readonly clock: Clock,
  ) {
    this.window = settings.per * MARGIN;
  }

  take(): Promise<boolean> {
    const turn = this.line.join();
    if (!this.cancelTimer) this.admitDue();
    return turn;
  }

  dismiss(): void {
    this.cancelTimer?.();
    this.cancelTimer = undefined;
    this.line.releaseAll(false);
  }

  private admitDue(): void {
    const { max } = this.settings;
    const now = this.clock.monotonic();
    this.cancelTimer = undefined;
    while (this.line.length > 0) {
      const due = Math.max(this.nextDue, (this.starts[this.oldest] ?? -Infinity) + this.window);
      if (due > now) {
        this.cancelTimer = this.clock.after(due - now, () => this.admitDue());
        return;
      }
      const spacing = this.window / max;
      // At a slow rate, a start long overdue must not pull the next one closer.
      this.nextDue = Math.max(this.nextDue, now - (spacing < CATCH_UP ? CATCH_UP : 1)) + spacing;
      this.starts[this.oldest] = now;
      this.oldest = (this.oldest + 1) % max;
      this.line.admitOne();
    }
  }
}
