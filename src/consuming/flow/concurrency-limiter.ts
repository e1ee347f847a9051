import { WaitQueue } from '../../util/wait-queue.js';

/** At most `limit` handlers at once. */
export class ConcurrencyLimiter {
  private taken = 0;
  private readonly line = new WaitQueue();

  constructor(private readonly limit: number) {}

  /** True at once when a slot is free, so that the common case costs no promise. */
  acquire(): true | Promise<boolean> {
    if (this.taken >= this.limit) return this.line.wait();
    this.taken += 1;
    return true;
  }

  release(): void {
    if (!this.line.wakeNext()) this.taken -= 1;
  }

  cancelWaiting(): void {
    this.line.wakeAll(false);
  }
}
