import type { Clock } from '../../util/clock.js';
import { ignore } from '../../util/async.js';

/** A timer that is set to a time of day, can be set again, and never rings early. */
export class ResettableTimer {
  private at = Infinity;
  private cancel: () => void = ignore;

  constructor(
    private readonly clock: Clock,
    private readonly onDue: () => void,
  ) {}

  /** `Infinity` turns it off. */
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
