import { WaitQueue } from './wait-queue.js';

/** One holder at a time for each key, in the order of asking. A key that nobody holds takes no memory. */
export class KeyedMutex {
  private readonly lines = new Map<unknown, WaitQueue>();

  /** How many wait behind the holders. */
  get waiting(): number {
    let count = 0;
    for (const line of this.lines.values()) count += line.length;
    return count;
  }

  isLocked(key: unknown): boolean {
    return this.lines.has(key);
  }

  acquire(key: unknown): true | Promise<boolean> {
    const line = this.lines.get(key);
    if (line) return line.wait();
    this.lines.set(key, new WaitQueue());
    return true;
  }

  release(key: unknown): void {
    if (!this.lines.get(key)?.wakeNext()) this.lines.delete(key);
  }

  /** Sends the waiting away, or each reconnect would add to the line behind a slow holder. Holders keep their keys. */
  cancelWaiting(): void {
    for (const line of this.lines.values()) line.wakeAll(false);
  }
}
