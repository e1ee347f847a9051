import type { Consumer, Settlement } from './consumer.js';
import { DeadLetterRouter } from './dead-letter-router.js';
import { Queue } from './queue.js';
import { ClassicReadyList, type QueueEntry, QuorumReadyList, type ReadyList } from './ready-list.js';
import { ResettableTimer } from './resettable-timer.js';
import type { StoredMessage } from './stored-message.js';

const DEFAULT_DELIVERY_LIMIT = 20;

/** Simulates a classic or quorum queue, including TTL, length limits, the delivery limit and dead-lettering. */
export class ClassicOrQuorumQueue extends Queue {
  private readonly isQuorum = this.declared.arguments['x-queue-type'] === 'quorum';
  private readonly overflow = this.declared.arguments['x-overflow'] ?? 'drop-head';
  private readonly ready: ReadyList = this.isQuorum
    ? new QuorumReadyList()
    : new ClassicReadyList(this.numericArgument('x-max-priority', 0));
  private readonly deadLetters = new DeadLetterRouter(this.declared, this.host);
  private readonly ttlTimer = new ResettableTimer(this.host.clock, () => this.dispatch());
  private arrivals = 0;
  private active: Consumer | undefined;

  get size(): number {
    return this.ready.size;
  }

  list(): StoredMessage[] {
    return this.ready.list().map(({ message }) => message);
  }

  enqueue(message: StoredMessage): boolean {
    // Unlike a classic queue, a quorum queue accepts the message that takes it over its limit, and rejects the next.
    const [count, bytes] = this.isQuorum ? [0, 0] : [1, message.content.length];
    const isFull = this.exceedsMaxLength(count, bytes);
    if (isFull && this.overflow !== 'drop-head') {
      if (this.overflow === 'reject-publish-dlx') this.deadLetters.send(message, 'maxlen');
      return false;
    }
    const messageTtl = Number(message.properties.expiration ?? Infinity);
    const ttl = Math.min(this.numericArgument('x-message-ttl'), messageTtl);
    const entry = { message, index: this.arrivals++, expiresAt: this.host.clock.now() + ttl, requeues: 0 };
    this.ready.add(entry);
    this.dispatch(entry);
    return true;
  }

  settle(entries: readonly QueueEntry[], settlement: Settlement): void {
    if (this.deleted) return;
    for (const entry of entries) {
      if (settlement === 'reject') this.deadLetters.send(entry.message, 'rejected');
      else if (settlement === 'requeue') this.requeue(entry);
    }
    this.dispatch();
  }

  purge(): number {
    const { length } = this.ready.takeAll();
    this.dispatch();
    return length + this.deadLetters.discard();
  }

  override destroy(): void {
    super.destroy();
    this.purge();
  }

  /** `arriving` is the message just enqueued. Even with a TTL of 0, it is delivered if a consumer can take it now. */
  protected dispatch(arriving?: QueueEntry): void {
    const now = this.host.clock.now();
    for (let head = this.ready.head; head; head = this.ready.head) {
      const isExpired = head.expiresAt <= now;
      const consumer = isExpired && head !== arriving ? undefined : this.nextConsumer();
      const isExcess = this.overflow === 'drop-head' && this.exceedsMaxLength(0, 0);
      if (!consumer && !isExpired && !isExcess) break;
      this.ready.take();
      const headers = this.isQuorum && head.requeues > 0 ? { 'x-delivery-count': head.requeues } : {};
      if (consumer) consumer.deliver(head, headers);
      else this.deadLetters.send(head.message, isExpired ? 'expired' : 'maxlen');
    }
    // As in RabbitMQ, only the message at the head can expire, so a short TTL waits behind a longer one.
    this.ttlTimer.set(this.ready.head?.expiresAt ?? Infinity);
  }

  private requeue(entry: QueueEntry): void {
    const limit = this.isQuorum ? this.numericArgument('x-delivery-limit', DEFAULT_DELIVERY_LIMIT) : Infinity;
    if (++entry.requeues > limit && limit >= 0) this.deadLetters.send(entry.message, 'delivery_limit');
    else this.ready.add(entry);
  }

  private nextConsumer(): Consumer | undefined {
    if (this.declared.arguments['x-single-active-consumer']) {
      const active = this.activeConsumer();
      return active?.isBelowPrefetch ? active : undefined;
    }
    const next = [...this.consumers].find(({ isBelowPrefetch: hasRoom }) => hasRoom);
    if (next && this.consumers.delete(next)) this.consumers.add(next);
    return next;
  }

  /** On a quorum queue, a consumer with a higher priority takes over once the active one has settled all it holds. */
  private activeConsumer(): Consumer | undefined {
    let [best] = this.consumers;
    if (!this.isQuorum) return best;
    if (this.active && this.consumers.has(this.active)) best = this.active;
    else this.active = undefined;
    for (const each of this.consumers) if (each.priority > best!.priority) best = each;
    if (best !== this.active && this.active?.hasUnacked) return undefined;
    return (this.active = best);
  }

  /** Dead letters that the queue still holds for at-least-once delivery count toward its length limits. */
  private exceedsMaxLength(moreMessages: number, moreBytes: number): boolean {
    const { ready, deadLetters } = this;
    return (
      ready.size + deadLetters.size + moreMessages > this.numericArgument('x-max-length') ||
      ready.bytes + deadLetters.bytes + moreBytes > this.numericArgument('x-max-length-bytes')
    );
  }
}
