import { SequenceMap } from '../util/sequence-map.js';
import { type Deferred, deferred } from '../util/async.js';
import type { Attempt } from './delivery/attempt.js';

/** Counts the messages that a consumer has received and not finished, including those from an earlier channel. */
export class InFlightMessages {
  /** The attempts whose handler is running or whose message is being settled. */
  readonly attempts = new SequenceMap<Attempt>();
  count = 0;
  /** How many messages this consumer has finished in total. */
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

  removeAttempt(attemptId: number): void {
    this.attempts.delete(attemptId);
    if (this.attempts.size > 0) return;
    this.attemptsEnded?.resolve();
    this.attemptsEnded = undefined;
  }

  /** Resolves when no attempt is running. Unlike `whenEmpty`, it does not wait for messages that have not started. */
  async whenNoAttempts(): Promise<void> {
    if (this.attempts.size > 0) await (this.attemptsEnded ??= deferred()).promise;
  }

  async whenEmpty(): Promise<void> {
    if (this.count > 0) await (this.emptied ??= deferred()).promise;
  }
}
