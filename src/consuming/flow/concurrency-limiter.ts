import { WaitQueue } from '../../util/wait-queue.js';

/** Lets at most `limit` handler calls run at the same time. */
export class ConcurrencyLimiter {
  private taken = 0;
  private readonly waiters = new WaitQueue();

  constructor(private readonly limit: number) {}

  /** Returns true synchronously when a slot is free, so that the common case allocates no promise. */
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
