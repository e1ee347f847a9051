import { WaitQueue } from './wait-queue.js';

/** One holder at a time for each key, in the order of asking. A key that nobody holds takes no memory. */
export class KeyedMutex {
  private readonly queues = new Map<unknown, WaitQueue>();

  /** How many wait behind the holders. */
  get waiting(): number {
    let count = 0;
    for (const queue of this.queues.values()) count += queue.length;
    return count;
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

  /** Sends the waiting away, or each reconnect would add to the line behind a slow holder. Holders keep their keys. */
  cancelWaiting(): void {
    for (const queue of this.queues.values()) queue.wakeAll(false);
  }
}
