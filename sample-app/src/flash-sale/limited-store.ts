import { setTimeout as sleep } from 'node:timers/promises';

const WRITE_MS = 2;

/** Simulates a database that fails when it gets more than `capacity` writes within a second. */
export class LimitedStore {
  /** The number of distinct orders saved. An order that is saved twice counts once. */
  stored = 0;
  failures = 0;
  /** The highest number of writes in any one second, including failed writes. */
  peakRate = 0;
  /** One bit per saved order, so that this store barely affects the app's measured memory use. */
  private readonly saved: Uint8Array;
  /** The times of the last second's writes. */
  private readonly recent: number[] = [];

  constructor(
    private readonly capacity: number,
    orders: number,
  ) {
    this.saved = new Uint8Array(Math.ceil(orders / 8));
  }

  async save(orderNumber: number): Promise<void> {
    if (this.countWrite() > this.capacity) {
      this.failures += 1;
      throw new Error('The store is overloaded');
    }
    await sleep(WRITE_MS);
    const [byte, bit] = [orderNumber >> 3, 1 << (orderNumber & 7)];
    if (!(this.saved[byte]! & bit)) this.stored += 1;
    this.saved[byte]! |= bit;
  }

  /** Records a write, and returns the number of writes in the last second. */
  private countWrite(): number {
    const now = performance.now();
    this.recent.push(now);
    while (this.recent[0]! <= now - 1000) this.recent.shift();
    this.peakRate = Math.max(this.peakRate, this.recent.length);
    return this.recent.length;
  }
}
