import { setTimeout as sleep } from 'node:timers/promises';

const WRITE_MS = 2;

/** Stands for a database that fails when it gets more than `capacity` writes within a second. */
export class LimitedStore {
  /** Distinct orders: one that is saved twice counts once. */
  stored = 0;
  failures = 0;
  /** The most writes that it got within any one second, failed ones included. */
  peakRate = 0;
  /** One bit for each order, so that the app's memory says something about the app. */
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

  /** Returns the writes of the last second, with this one. */
  private countWrite(): number {
    const now = performance.now();
    this.recent.push(now);
    while (this.recent[0]! <= now - 1000) this.recent.shift();
    this.peakRate = Math.max(this.peakRate, this.recent.length);
    return this.recent.length;
  }
}
