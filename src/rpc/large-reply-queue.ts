import { decodeBudget } from '../message/decode-memory-budget.js';
import type { Clock } from '../util/clock.js';

/** One call's replies from its first large one on. Each waits for memory to be decoded in, and they keep their order. */
export class LargeReplyQueue {
  /** How many have come, and are not yet decoded. */
  waiting = 0;
  private previous: Promise<void> = Promise.resolve();
  private readonly ended = new AbortController();

  constructor(private readonly clock: Clock) {}

  /** `decode` must not throw. */
  add(size: number, decode: () => void): void {
    const { signal } = this.ended;
    this.waiting += 1;
    this.previous = this.previous.then(async () => {
      const release = await decodeBudget.acquire(size, true, signal);
      if (!release) return;
      this.waiting -= 1;
      if (!signal.aborted) decode();
      // By then the caller has had the payload, and what it keeps is its own concern.
      this.clock.after(0, release);
    });
  }

  end(): void {
    this.ended.abort();
  }
}
