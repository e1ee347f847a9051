import { Roll } from '../message/roll.js';
import { type Deferred, deferred } from '../message/waiting.js';
import type { Attempt } from './attempt.js';

/** The messages that one consumer has taken on and not finished, on this channel or an earlier one. */
export class Workload {
  /** Those whose handler is running, or whose settlement is under way. */
  readonly attempts = new Roll<Attempt>();
  private messages = 0;
  private emptied: Deferred<void> | undefined;

  get waiting(): number {
    return this.messages - this.attempts.size;
  }

  add(): void {
    this.messages += 1;
  }

  readonly remove = (): void => {
    if (--this.messages > 0) return;
    this.emptied?.resolve();
    this.emptied = undefined;
  };

  async empty(): Promise<void> {
    if (this.messages > 0) await (this.emptied ??= deferred()).promise;
  }
}
