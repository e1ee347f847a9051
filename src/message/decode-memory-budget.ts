import { getHeapStatistics } from 'node:v8';
import { onAbort } from '../util/async.js';

/** Returns reserved memory to the budget. Further calls release nothing more. */
export type ReleaseMemory = () => void;

/** Payloads up to this size have their own memory pool, so they never wait behind a larger payload. */
const SMALL = 1024 * 1024;

/** Urgent payloads (RPC requests and replies) may fill a pool to this multiple of its limit. */
const URGENT_SHARE = 1.25;

interface Waiter {
  readonly bytes: number;
  readonly isUrgent: boolean;
  readonly admit: () => void;
}

/**
 * Reserves memory in request order while the total is within the limit. An empty pool accepts a payload of any size.
 */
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

/** Limits the memory that all decoded payloads use at the same time. */
export class DecodeBudget {
  private readonly small: MemoryPool;
  private readonly large: MemoryPool;

  constructor(heapBytes: number) {
    this.small = new MemoryPool(heapBytes / 8);
    this.large = new MemoryPool(heapBytes / 2);
  }

  /**
   * Reserves memory, or resolves to undefined if the signal aborts first. RPC requests and replies are urgent and may
   * exceed the limit a little, because the handlers that hold the rest of the memory may be waiting for them.
   */
  acquire(
    bytes: number,
    isUrgent: boolean,
    signal?: AbortSignal,
  ): ReleaseMemory | Promise<ReleaseMemory | undefined> {
    return (bytes <= SMALL ? this.small : this.large).acquire(bytes, isUrgent, signal);
  }
}

/** The process has a single decode budget, because all queues and connections share one heap. */
export const decodeBudget: DecodeBudget = new DecodeBudget(getHeapStatistics().heap_size_limit);
