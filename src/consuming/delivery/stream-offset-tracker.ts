import type { StreamOffset } from '../../config/settings.js';
import { readCountHeader } from '../../message/headers.js';
import type { Delivery } from '../../transport/transport.js';

/** A stream's acks only grant credit, so the consumer has to remember how far it has come. */
export class StreamOffsetTracker {
  /** Delivered but not dealt with, lowest first. */
  private readonly open = new Set<number>();
  /** Offsets of a stream that has since been deleted say nothing about its successor. */
  private ofThisStream = new WeakSet<Delivery>();
  private next: number | undefined;
  private askedFor: number | undefined;
  private firstAskedAt: Date | undefined;

  constructor(private readonly start: StreamOffset) {}

  get hasReceived(): boolean {
    return this.next !== undefined;
  }

  /** Where a new subscription is to begin. */
  resumeOffset(now: number): StreamOffset {
    const [oldest] = this.open;
    this.askedFor = oldest ?? this.next;
    if (this.askedFor !== undefined) return this.askedFor;
    if (this.start !== 'next' && this.start !== 'last') return this.start;
    // Asking for the end again would skip what was published during the outage.
    if (this.firstAskedAt) return this.firstAskedAt;
    this.firstAskedAt = new Date(now);
    return this.start;
  }

  /** The stream was deleted. Asked for the old offset, the broker would skip that much of the new one. */
  reset(): void {
    this.open.clear();
    this.ofThisStream = new WeakSet();
    this.next = 0;
  }

  markReceived(delivery: Delivery): void {
    const offset = offsetOf(delivery);
    if (this.askedFor !== undefined) this.realign(offset, this.askedFor);
    this.ofThisStream.add(delivery);
    if (offset < (this.next ?? 0)) return;
    this.open.add(offset);
    this.next = offset + 1;
  }

  /** False for a message that came again, and whose handler finished meanwhile. */
  isPending(delivery: Delivery): boolean {
    return this.open.has(offsetOf(delivery));
  }

  markFinished(delivery: Delivery): void {
    if (this.ofThisStream.has(delivery)) this.open.delete(offsetOf(delivery));
  }

  /** An offset below the one asked for means a stream that was made anew; one above, that retention passed us. */
  private realign(first: number, askedFor: number): void {
    this.askedFor = undefined;
    if (first < askedFor) this.reset();
    for (const offset of this.open) if (offset < first) this.open.delete(offset);
  }
}

function offsetOf(delivery: Delivery): number {
  return readCountHeader(delivery.properties.headers, 'x-stream-offset') ?? 0;
}
