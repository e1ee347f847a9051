import { WaitQueue } from '../../util/wait-queue.js';

/** At most `limit` handlers at once. */
export class ConcurrencyLimiter {
  private taken = 0;
  private readonly waiters = new WaitQueue();

  constructor(private readonly limit: number) {}

  /** True at once when a slot is free, so that the common case costs no promise. */
  acquire(): true | Promise<boolean> {
    if (this.taken >= this.limit) return this.waiters.wait();
    this.taken += 1;
    return true;
  }

  release(): void {
    if (!this.waiters.wakeNext()) this.taken -= 1;
  }

  cancelWaiting(): void {
    this.waiters.wakeAll(false);
  }
}
