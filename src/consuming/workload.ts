import { Roll } from '../message/roll.js';
import { type Deferred, deferred } from '../message/waiting.js';
import type { Attempt } from './attempt.js';

/** The messages that one consumer has taken on and not finished, on this channel or an earlier one. */
export class Workload {
  /** Those whose handler is running, or whose settlement is under way. */
  readonly attempts = new Roll<Attempt>();
  messages = 0;
  /** How many have left since the start. */
  finished = 0;
  private attemptsEnded: Deferred<void> | undefined;
  private emptied: Deferred<void> | undefined;

  get waiting(): number {
    return this.messages - this.attempts.size;
  }

  add(): void {
    this.messages += 1;
  }

  readonly remove = (): void => {
    this.finished += 1;
    if (--this.messages > 0) return;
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
  async idle(): Promise<void> {
    if (this.attempts.size > 0) await (this.attemptsEnded ??= deferred()).promise;
  }

  async empty(): Promise<void> {
    if (this.messages > 0) await (this.emptied ??= deferred()).promise;
  }
}
