import { getHeapStatistics } from 'node:v8';
import { type Address, describeAddress } from '../message/message.js';
import { explainWait } from '../transport/connection-status.js';
import { describeFullBuffer, exceededLimit } from '../transport/publish-buffer.js';
import type { BufferLimits, Transport } from '../transport/transport.js';
import { RabbitError } from '../util/errors.js';

/** The approximate heap bytes for each pending call. Calls with a schema, middleware or an RPC reply need more. */
const HEAP_PER_CALL = { plain: 3 * 1024, other: 10 * 1024 } as const;
/** The fraction of the heap that pending calls may use. The rest is left for the app and for rejected calls' errors. */
const SHARE_OF_HEAP = 0.6;

/** The app's own publishes, requests and transactions that count toward the limits of the publish buffer. */
export interface PublishBufferStatus {
  readonly messages: number;
  readonly bytes: number;
  /** The used share of whichever limit is nearest, from 0 to 1. At 1, further calls fail with `NOT_SENT`. */
  readonly usage: number;
}

/**
 * Enforces `publish.maxPending` and `maxPendingBytes` from the start of a call. The transport's publish buffer does so
 * too, but only after async schemas and middleware, where calls could otherwise pile up without limit.
 */
export class PendingCallLimiter {
  private readonly heapLimit = getHeapStatistics().heap_size_limit * SHARE_OF_HEAP;
  private heapLeft = this.heapLimit;
  private readonly usage = { count: 0, bytes: 0 };
  private lastReason = '';

  constructor(
    private readonly limits: BufferLimits,
    private readonly transport: Pick<Transport, 'status'>,
  ) {}

  /** Counts a call as pending until the returned function is called. Throws `NOT_SENT` if a limit is reached. */
  acquire(address: Address | 'transaction', bytes: number, kind: keyof typeof HEAP_PER_CALL): () => void {
    const limit = this.limitReachedBy(bytes);
    if (limit) throw this.limitError(address, limit);
    let isCounted = true;
    this.usage.count += 1;
    this.usage.bytes += bytes;
    this.heapLeft -= HEAP_PER_CALL[kind];
    return (): void => {
      if (!isCounted) return;
      isCounted = false;
      this.usage.count -= 1;
      this.usage.bytes -= bytes;
      this.heapLeft += HEAP_PER_CALL[kind];
    };
  }

  status(): PublishBufferStatus {
    const { count, bytes } = this.usage;
    const { maxPending, maxPendingBytes } = this.limits;
    const nearest = Math.max(count / maxPending, bytes / maxPendingBytes, 1 - this.heapLeft / this.heapLimit);
    return { messages: count, bytes, usage: count === 0 ? 0 : Math.min(nearest, 1) };
  }

  private limitReachedBy(bytes: number): string | undefined {
    if (this.heapLeft > 0) return exceededLimit(this.limits, this.usage, bytes);
    return `its share of the heap (${this.usage.count} calls; see --max-old-space-size)`;
  }

  /** A publish loop that never awaits holds all its errors in memory, so they share one string and have no stack. */
  private limitError(address: Address | 'transaction', limit: string): RabbitError {
    const why = explainWait(this.transport.status(), 'publishes are started faster than they finish');
    const reason = ` was not sent: ${describeFullBuffer(limit, why)}.`;
    if (reason !== this.lastReason) this.lastReason = reason;
    const subject =
      address === 'transaction' ? 'The transaction' : `The message to ${describeAddress(address)}`;
    const { stackTraceLimit } = Error;
    // Unlike an assignment, `Reflect.set` does not throw under --frozen-intrinsics.
    Reflect.set(Error, 'stackTraceLimit', 0);
    const error = new RabbitError('NOT_SENT', subject + this.lastReason);
    Reflect.set(Error, 'stackTraceLimit', stackTraceLimit);
    return error;
  }
}
