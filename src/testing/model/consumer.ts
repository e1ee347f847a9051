import type { MessageHeaders } from '../../message/message.js';
import type { QueueDeclaration } from '../../topology/declaration.js';
import type { ConsumeRequest, Delivery } from '../../transport/transport.js';
import { deferred } from '../../util/async.js';
import type { Clock } from '../../util/clock.js';
import type { QueueEntry } from './ready-list.js';
import { ResettableTimer } from './resettable-timer.js';
import { toReceivedMessage } from './stored-message.js';

const DEFAULT_CONSUMER_TIMEOUT = 30 * 60_000;

export type Settlement = 'ack' | 'requeue' | 'reject';

interface ConsumedQueue {
  readonly declared: QueueDeclaration;
  settle(entries: readonly QueueEntry[], settlement: Settlement): void;
  remove(consumer: Consumer, unacked?: readonly QueueEntry[]): void;
}

/** Simulates a channel with one consumer, and holds that consumer's unacked messages. */
export class Consumer {
  private readonly ended = deferred<string>();
  readonly lost = this.ended.promise;
  /** Maps each unacked message to its delivery time, oldest first. */
  private readonly unacked = new Map<QueueEntry, number>();
  private readonly timeout: number;
  private readonly ackTimer: ResettableTimer;
  private closed = false;

  constructor(
    private readonly queue: ConsumedQueue,
    readonly request: ConsumeRequest,
    private readonly clock: Clock,
    private readonly defer: (task: () => void) => void,
  ) {
    this.timeout = Number(queue.declared.arguments['x-consumer-timeout'] ?? DEFAULT_CONSUMER_TIMEOUT);
    this.ackTimer = new ResettableTimer(clock, () =>
      this.close(`PRECONDITION_FAILED - delivery acknowledgement timed out after ${this.timeout} ms`),
    );
  }

  get priority(): number {
    return this.request.priority ?? 0;
  }

  get hasUnacked(): boolean {
    return this.unacked.size > 0;
  }

  get isBelowPrefetch(): boolean {
    const { prefetch } = this.request;
    return prefetch === 'no-ack' || prefetch === 0 || this.unacked.size < prefetch;
  }

  deliver(entry: QueueEntry, headers: MessageHeaders): void {
    const noAck = this.request.prefetch === 'no-ack';
    if (!noAck && this.unacked.set(entry, this.clock.now()).size === 1) this.resetAckTimer();

    const { exchange, routingKey } = entry.message;
    const { content, properties, encodedProperties } = toReceivedMessage(entry.message, headers);
    // Track settlement per delivery, so that a stale ack cannot settle a later redelivery of the same message.
    let settled = false;
    const isHeld = (): boolean => noAck || !(settled || this.closed);
    const settle = (settlement: Settlement): void => {
      if (noAck || !isHeld()) return;
      settled = true;
      this.unacked.delete(entry);
      this.resetAckTimer();
      this.queue.settle([entry], settlement);
    };
    const delivery: Delivery = {
      exchange,
      routingKey,
      content,
      properties,
      encodedProperties,
      redelivered: entry.requeues > 0,
      get held(): boolean {
        return isHeld();
      },
      ack: (): void => settle('ack'),
      requeue: (): void => settle('requeue'),
      reject: (): void => settle('reject'),
    };
    this.defer(() => this.closed || this.request.onDelivery(delivery));
  }

  cancel(): void {
    this.queue.remove(this);
  }

  /** Simulates a `basic.cancel` from the broker: deliveries stop, but the channel stays open. */
  cancelByBroker(reason: string): void {
    this.ended.resolve(reason);
  }

  close(reason: string): void {
    if (this.closed) return;
    this.closed = true;
    const unacked = [...this.unacked.keys()];
    this.unacked.clear();
    this.resetAckTimer();
    this.queue.remove(this, unacked);
    this.ended.resolve(reason);
  }

  private resetAckTimer(): void {
    const [since = Infinity] = this.unacked.values();
    this.ackTimer.set(since + this.timeout);
  }
}
