import { WaitQueue } from './wait-queue.js';

/** A separate first-in, first-out lock for each key. A key that is not locked uses no memory. */
export class KeyedMutex {
  private readonly queues = new Map<unknown, WaitQueue>();

  /** The number of callers that are waiting for a lock, over all keys. */
  get waiting(): number {
    let count = 0;
    for (const queue of this.queues.values()) count += queue.length;
    return count;
  }

  waitingFor(key: unknown): number {
    return this.queues.get(key)?.length ?? 0;
  }

  isLocked(key: unknown): boolean {
    return this.queues.has(key);
  }

  acquire(key: unknown): true | Promise<boolean> {
    const queue = this.queues.get(key);
    if (queue) return queue.wait();
    this.queues.set(key, new WaitQueue());
    return true;
  }

  release(key: unknown): void {
    if (!this.queues.get(key)?.wakeNext()) this.queues.delete(key);
  }

  /** Cancels all waits, or each reconnect would add more waiters behind a slow holder. Holders keep their locks. */
  cancelWaiting(): void {
    for (const queue of this.queues.values()) queue.wakeAll(false);
  }
}
