import type { StreamOffset } from '../../config/settings.js';
import { readCountHeader } from '../../message/headers.js';
import type { Delivery } from '../../transport/transport.js';

/** A stream's acks only grant credit, so the consumer has to remember how far it has come. */
export class StreamOffsetTracker {
  /** Delivered but not dealt with, lowest first. */
  private readonly pending = new Set<number>();
  /** Offsets of a stream that has since been deleted say nothing about its successor. */
  private currentDeliveries = new WeakSet<Delivery>();
  private next: number | undefined;
  private requestedOffset: number | undefined;
  private firstSubscribedAt: Date | undefined;

  constructor(private readonly start: StreamOffset) {}

  get hasReceived(): boolean {
    return this.next !== undefined;
  }

  /** Where a new subscription is to begin. */
  resumeOffset(now: number): StreamOffset {
    const [oldest] = this.pending;
    this.requestedOffset = oldest ?? this.next;
    if (this.requestedOffset !== undefined) return this.requestedOffset;
    if (this.start !== 'next' && this.start !== 'last') return this.start;
    // Asking for the end again would skip what was published during the outage.
    if (this.firstSubscribedAt) return this.firstSubscribedAt;
    this.firstSubscribedAt = new Date(now);
    return this.start;
  }

  /** The stream was deleted. Asked for the old offset, the broker would skip that much of the new one. */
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

  /** False for a message that came again, and whose handler finished meanwhile. */
  isPending(delivery: Delivery): boolean {
    return this.pending.has(offsetOf(delivery));
  }

  markFinished(delivery: Delivery): void {
    if (this.currentDeliveries.has(delivery)) this.pending.delete(offsetOf(delivery));
  }

  /** An offset below the one asked for means a stream that was made anew; one above, that retention passed us. */
  private realign(first: number, requestedOffset: number): void {
    this.requestedOffset = undefined;
    if (first < requestedOffset) this.reset();
    for (const offset of this.pending) if (offset < first) this.pending.delete(offset);
  }
}

function offsetOf(delivery: Delivery): number {
  return readCountHeader(delivery.properties.headers, 'x-stream-offset') ?? 0;
}
