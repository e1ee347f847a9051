import { decodeBudget } from '../message/decode-memory-budget.js';
import type { Clock } from '../util/clock.js';

/** Queues a request's replies, from the first large one on, until there is memory to decode each. Keeps their order. */
export class LargeReplyQueue {
  /** The number of replies that have arrived but are not yet decoded. */
  waiting = 0;
  private previous: Promise<void> = Promise.resolve();
  private readonly ended = new AbortController();

  constructor(private readonly clock: Clock) {}

  /** Calls `decode`, which must not throw, once `size` bytes of the decode budget are free. */
  add(size: number, decode: () => void): void {
    const { signal } = this.ended;
    this.waiting += 1;
    this.previous = this.previous.then(async () => {
      const release = await decodeBudget.acquire(size, true, signal);
      if (!release) return;
      this.waiting -= 1;
      if (!signal.aborted) decode();
      // Release the memory budget on the next timer, after the caller has received the payload.
      this.clock.after(0, release);
    });
  }

  end(): void {
    this.ended.abort();
  }
}
