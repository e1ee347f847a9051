import { SequenceMap } from '../util/sequence-map.js';
import { type Deferred, deferred } from '../util/async.js';
import type { Attempt } from './delivery/attempt.js';

/** The messages that one consumer has taken on and not finished, on this channel or an earlier one. */
export class InFlightMessages {
  /** Those whose handler is running, or whose settlement is under way. */
  readonly attempts = new SequenceMap<Attempt>();
  count = 0;
  /** How many have left since the start. */
  finishedCount = 0;
  private attemptsEnded: Deferred<void> | undefined;
  private emptied: Deferred<void> | undefined;

  get waiting(): number {
    return this.count - this.attempts.size;
  }

  add(): void {
    this.count += 1;
  }

  readonly remove = (): void => {
    this.finishedCount += 1;
    if (--this.count > 0) return;
    this.emptied?.resolve();
    this.emptied = undefined;
  };

  removeAttempt(place: number): void {
    this.attempts.delete(place);
    if (this.attempts.size > 0) return;
    this.attemptsEnded?.resolve();
    this.attemptsEnded = undefined;
  }

  /** Unlike `empty`, it does not wait for messages that have not started. */
  async whenNoAttempts(): Promise<void> {
    if (this.attempts.size > 0) await (this.attemptsEnded ??= deferred()).promise;
  }

  async whenEmpty(): Promise<void> {
    if (this.count > 0) await (this.emptied ??= deferred()).promise;
  }
}
