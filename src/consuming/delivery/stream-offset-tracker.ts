import type { StreamOffset } from '../../config/settings.js';
import { readCountHeader } from '../../message/headers.js';
import type { Delivery } from '../../transport/transport.js';

/**
 * Remembers the offset at which to resume a stream after a reconnect. RabbitMQ does not: stream acks only grant credit.
 */
export class StreamOffsetTracker {
  /** The offsets that have been delivered but not finished, lowest first. */
  private readonly pending = new Set<number>();
  /** The deliveries from the current stream. Offsets of a deleted stream do not apply to a new one of the same name. */
  private currentDeliveries = new WeakSet<Delivery>();
  private next: number | undefined;
  private requestedOffset: number | undefined;
  private firstSubscribedAt: Date | undefined;

  constructor(private readonly start: StreamOffset) {}

  get hasReceived(): boolean {
    return this.next !== undefined;
  }

  /** The stream offset at which a new subscription must start. */
  resumeOffset(now: number): StreamOffset {
    const [oldest] = this.pending;
    this.requestedOffset = oldest ?? this.next;
    if (this.requestedOffset !== undefined) return this.requestedOffset;
    if (this.start !== 'next' && this.start !== 'last') return this.start;
    // Subscribing at `next` or `last` again would skip the messages that were published during the outage.
    if (this.firstSubscribedAt) return this.firstSubscribedAt;
    this.firstSubscribedAt = new Date(now);
    return this.start;
  }

  /** Called when the stream was deleted. Resuming at the old offset would skip that many messages of the new stream. */
  reset(): void {
    this.pending.clear();
    this.currentDeliveries = new WeakSet();
    this.next = 0;
  }

  markReceived(delivery: Delivery): void {
    const offset = offsetOf(delivery);
    if (this.requestedOffset !== undefined) this.realign(offset, this.requestedOffset);
    this.currentDeliveries.add(delivery);
    if (offset < (this.next ?? 0)) return;
    this.pending.add(offset);
    this.next = offset + 1;
  }

  /** False for a stream message that was delivered again although its handler has finished. */
  isPending(delivery: Delivery): boolean {
    return this.pending.has(offsetOf(delivery));
  }

  markFinished(delivery: Delivery): void {
    if (this.currentDeliveries.has(delivery)) this.pending.delete(offsetOf(delivery));
  }

  /**
   * A first offset below the requested one means a recreated stream. One above it means that retention removed
   * messages.
   */
  private realign(first: number, requestedOffset: number): void {
    this.requestedOffset = undefined;
    if (first < requestedOffset) this.reset();
    for (const offset of this.pending) if (offset < first) this.pending.delete(offset);
  }
}

function offsetOf(delivery: Delivery): number {
  return readCountHeader(delivery.properties.headers, 'x-stream-offset') ?? 0;
}
