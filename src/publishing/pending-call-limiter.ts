import { getHeapStatistics } from 'node:v8';
import type { PublishSettings } from '../config/settings.js';
import { type Address, describeAddress } from '../message/message.js';
import { explainWait } from '../transport/connection-status.js';
import type { Transport } from '../transport/transport.js';
import { RabbitError } from '../util/errors.js';

/** The heap that a pending call takes, rounded up. One with a schema, middleware or a reply has more to keep. */
const HEAP_PER_CALL = { plain: 3 * 1024, other: 10 * 1024 } as const;
/** The rest is for the app, and for the calls that are refused. */
const SHARE_OF_HEAP = 0.6;

/**
 * Holds the backlog's bounds from the first moment of a call. The transport holds them too, but sees a message
 * only after its schema and middleware, where any number of calls could pile up.
 */
export class PendingCallLimiter {
  private heapLeft = getHeapStatistics().heap_size_limit * SHARE_OF_HEAP;
  private calls = 0;
  private bytes = 0;
  private lastReason = '';

  constructor(
    private readonly limits: Pick<PublishSettings, 'maxPending' | 'maxPendingBytes'>,
    private readonly transport: Pick<Transport, 'status'>,
  ) {}

  /** Counts a call until the returned function is first called. Throws `NOT_SENT` past a bound. */
  acquire(address: Address | 'transaction', bytes: number, kind: keyof typeof HEAP_PER_CALL): () => void {
    const limit = this.limitReachedBy(bytes);
    if (limit) throw this.limitError(address, limit);
    let isCounted = true;
    this.calls += 1;
    this.bytes += bytes;
    this.heapLeft -= HEAP_PER_CALL[kind];
    return (): void => {
      if (!isCounted) return;
      isCounted = false;
      this.calls -= 1;
      this.bytes -= bytes;
      this.heapLeft += HEAP_PER_CALL[kind];
    };
  }

  private limitReachedBy(bytes: number): string | undefined {
    const { maxPending, maxPendingBytes } = this.limits;
    if (this.calls === 0) return undefined;
    if (this.calls >= maxPending) return `publish.maxPending (${maxPending})`;
    if (this.heapLeft <= 0) return `its share of the heap (${this.calls} calls; see --max-old-space-size)`;
    return this.bytes + bytes > maxPendingBytes ? `publish.maxPendingBytes (${maxPendingBytes})` : undefined;
  }

  /** A loop that does not await holds all its errors at once, so they share their text and have no stack trace. */
  private limitError(address: Address | 'transaction', limit: string): RabbitError {
    const why = explainWait(this.transport.status(), 'publishes are started faster than they finish');
    const reason = ` was not sent: the publish buffer has reached ${limit}, and ${why}. Slow down, or raise the limit.`;
    if (reason !== this.lastReason) this.lastReason = reason;
    const subject =
      address === 'transaction' ? 'The transaction' : `The message to ${describeAddress(address)}`;
    const { stackTraceLimit } = Error;
    // Unlike an assignment, this does not throw under --frozen-intrinsics.
    Reflect.set(Error, 'stackTraceLimit', 0);
    const error = new RabbitError('NOT_SENT', subject + this.lastReason);
    Reflect.set(Error, 'stackTraceLimit', stackTraceLimit);
    return error;
  }
}
