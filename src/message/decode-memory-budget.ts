import { getHeapStatistics } from 'node:v8';
import { onAbort } from '../util/async.js';

/** Gives the memory back. Only its first call counts. */
export type ReleaseMemory = () => void;

/** A payload up to this size never waits behind a larger one. */
const SMALL = 1024 * 1024;

/** How far past the limit urgent payloads may go. */
const URGENT_SHARE = 1.25;

interface Waiter {
  readonly bytes: number;
  readonly isUrgent: boolean;
  readonly admit: () => void;
}

/** Lets payloads in, in the order of asking, while their sum is within a limit. A lone one always fits. */
class MemoryPool {
  private used = 0;
  private readonly waiters = new Set<Waiter>();

  constructor(private readonly limit: number) {}

  acquire(
    bytes: number,
    isUrgent: boolean,
    signal?: AbortSignal,
  ): ReleaseMemory | Promise<ReleaseMemory | undefined> {
    if ((isUrgent || this.waiters.size === 0) && this.fits(bytes, isUrgent)) return this.grant(bytes);
    return new Promise((resolve) => {
      if (signal?.aborted) return resolve(undefined);
      const stopListening = onAbort(signal, () => {
        this.waiters.delete(waiter);
        resolve(undefined);
        this.admitWaiters();
      });
      const admit = (): void => {
        stopListening();
        resolve(this.grant(bytes));
      };
      const waiter = { bytes, isUrgent, admit };
      this.waiters.add(waiter);
    });
  }

  private fits(bytes: number, isUrgent: boolean): boolean {
    return this.used === 0 || this.used + bytes <= this.limit * (isUrgent ? URGENT_SHARE : 1);
  }

  private grant(bytes: number): ReleaseMemory {
    let held = bytes;
    this.used += held;
    return (): void => {
      this.used -= held;
      held = 0;
      this.admitWaiters();
    };
  }

  private admitWaiters(): void {
    let isFirst = true;
    for (const waiter of this.waiters) {
      if ((isFirst || waiter.isUrgent) && this.fits(waiter.bytes, waiter.isUrgent)) {
        this.waiters.delete(waiter);
        waiter.admit();
      } else {
        isFirst = false;
      }
    }
  }
}

/** Bounds the memory that decoded payloads take at one time. */
export class DecodeBudget {
  private readonly small: MemoryPool;
  private readonly large: MemoryPool;

  constructor(heapBytes: number) {
    this.small = new MemoryPool(heapBytes / 8);
    this.large = new MemoryPool(heapBytes / 2);
  }

  /**
   * Resolves to undefined if the signal fires first. RPC requests and replies are urgent, and have some room of
   * their own, since the handlers that hold the rest may be waiting for them.
   */
  acquire(
    bytes: number,
    isUrgent: boolean,
    signal?: AbortSignal,
  ): ReleaseMemory | Promise<ReleaseMemory | undefined> {
    return (bytes <= SMALL ? this.small : this.large).acquire(bytes, isUrgent, signal);
  }
}

/** One for the process, as there is one heap for all of its queues and connections. */
export const decodeBudget: DecodeBudget = new DecodeBudget(getHeapStatistics().heap_size_limit);
