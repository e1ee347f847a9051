import { Alarm } from './alarm.js';
import type { Consumer, Settlement } from './consumer.js';
import { DeadLetters } from './dead-letters.js';
import type { Envelope } from './envelope.js';
import { Queue } from './queue.js';
import { ClassicLine, type Entry, QuorumLine, type ReadyLine } from './ready-line.js';

const DEFAULT_DELIVERY_LIMIT = 20;

/** A classic or a quorum queue: each message goes to one consumer, and is gone once that acks it. */
export class WorkQueue extends Queue {
  private readonly isQuorum = this.declared.arguments['x-queue-type'] === 'quorum';
  private readonly overflow = this.declared.arguments['x-overflow'] ?? 'drop-head';
  private readonly ready: ReadyLine = this.isQuorum
    ? new QuorumLine()
    : new ClassicLine(this.limit('x-max-priority', 0));
  private readonly deadLetters = new DeadLetters(this.declared, this.host);
  private readonly expiry = new Alarm(this.host.clock, () => this.flow());
  private arrivals = 0;

  get size(): number {
    return this.ready.size;
  }

  list(): Envelope[] {
    return this.ready.list().map(({ envelope }) => envelope);
  }

  offer(envelope: Envelope): boolean {
    // A quorum queue only learns that it is full from the message that takes it over its limit.
    const isFull = this.isQuorum ? this.exceeds(0, 0) : this.exceeds(1, envelope.content.length);
    if (isFull && this.overflow !== 'drop-head') {
      if (this.overflow === 'reject-publish-dlx') this.deadLetters.send(envelope, 'maxlen');
      return false;
    }
    const ttl = Math.min(this.limit('x-message-ttl'), Number(envelope.properties.expiration ?? Infinity));
    const entry = { envelope, index: this.arrivals++, expiresAt: this.host.clock.now() + ttl, returns: 0 };
    this.ready.add(entry);
    this.flow(entry);
    return true;
  }

  settle(entries: readonly Entry[], settlement: Settlement): void {
    if (this.deleted) return;
    for (const entry of entries) {
      if (settlement === 'reject') this.deadLetters.send(entry.envelope, 'rejected');
      else if (settlement === 'requeue') this.takeBack(entry);
    }
    this.flow();
  }

  purge(): number {
    const { length } = this.ready.takeAll();
    this.flow();
    return length + this.deadLetters.discard();
  }

  override destroy(): void {
    super.destroy();
    this.purge();
  }

  /** A message with a TTL of 0 still reaches a consumer that is ready when it arrives. */
  protected flow(arriving?: Entry): void {
    const now = this.host.clock.now();
    for (let head = this.ready.head; head; head = this.ready.head) {
      const isStale = head.expiresAt <= now;
      const consumer = isStale && head !== arriving ? undefined : this.nextConsumer();
      const isExcess = this.overflow === 'drop-head' && this.exceeds(0, 0);
      if (!consumer && !isStale && !isExcess) break;
      this.ready.take();
      if (consumer)
        consumer.deliver(head, this.isQuorum && head.returns > 0 ? { 'x-delivery-count': head.returns } : {});
      else this.deadLetters.send(head.envelope, isStale ? 'expired' : 'maxlen');
    }
    // Only the head can expire, so a short TTL waits behind a long one.
    this.expiry.set(this.ready.head?.expiresAt ?? Infinity);
  }

  private takeBack(entry: Entry): void {
    const limit = this.isQuorum ? this.limit('x-delivery-limit', DEFAULT_DELIVERY_LIMIT) : Infinity;
    if (++entry.returns > limit && limit >= 0) this.deadLetters.send(entry.envelope, 'delivery_limit');
    else this.ready.add(entry);
  }

  private nextConsumer(): Consumer | undefined {
    if (this.declared.arguments['x-single-active-consumer']) {
      const [active] = this.consumers;
      return active?.hasRoom ? active : undefined;
    }
    const next = [...this.consumers].find(({ hasRoom }) => hasRoom);
    if (next && this.consumers.delete(next)) this.consumers.add(next);
    return next;
  }

  /** Dead letters that no queue has taken yet count too. */
  private exceeds(moreMessages: number, moreBytes: number): boolean {
    const { ready, deadLetters } = this;
    return (
      ready.size + deadLetters.size + moreMessages > this.limit('x-max-length') ||
      ready.bytes + deadLetters.bytes + moreBytes > this.limit('x-max-length-bytes')
    );
  }
}
