import { ignore } from '../../util/async.js';
import type { Clock } from '../../util/clock.js';

/** A timer that fires at an absolute time, can be rescheduled, and never fires early. */
export class ResettableTimer {
  private at = Infinity;
  private cancel: () => void = ignore;

  constructor(
    private readonly clock: Clock,
    private readonly onDue: () => void,
  ) {}

  /** Schedules the timer for the timestamp `at`. `Infinity` cancels it. */
  set(at: number): void {
    if (at === this.at) return;
    this.cancel();
    this.at = at;
    if (at === Infinity) return;
    this.cancel = this.clock.after(at - this.clock.now(), () => {
      this.at = Infinity;
      if (this.clock.now() < at) this.set(at);
      else this.onDue();
    });
  }
}
