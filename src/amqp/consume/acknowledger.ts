import type { Channel, Message as DriverMessage } from 'amqplib';
import { ignore, sleep } from '../../util/async.js';
import type { Clock } from '../../util/clock.js';
import { SequenceMap } from '../../util/sequence-map.js';

/** The part of a message that amqplib needs to ack or reject it. Leaving out the body saves memory. */
type DeliveryRef = Pick<DriverMessage, 'fields'>;

const CLOSING_FLUSH_DELAY = 100;

/** RabbitMQ queues up a channel's acks once 32 commands to a quorum queue are pending. This stays below that limit. */
const SAFE_COMMAND_COUNT = 24;

/**
 * Acks or rejects the deliveries of one channel, each at most once. Delivery tags are only valid on their own channel,
 * so every method does nothing once that channel has closed.
 */
export class Acknowledger {
  /** Deliveries that are not yet acked or rejected, in the order of their delivery tags. */
  private unsettled = new SequenceMap<DeliveryRef>();
  private pendingAcks: DeliveryRef[] = [];
  private abandoned = false;
  private isClosing = false;
  private cancelFlush: () => void = ignore;
  private hasSettled = false;
  private isCancelled = false;
  /** Acks and rejects sent since the consumer started or was cancelled. Each is at most one command to the queue. */
  private frames = 0;

  constructor(
    private readonly channel: Channel,
    private readonly clock: Clock,
  ) {
    channel.on('close', () => this.abandon());
  }

  /** Registers a delivery, and returns the key to pass to `ack`, `requeue` and `reject`. */
  track({ fields }: DeliveryRef): number {
    // Track nothing after abandoning deliveries: a later ack with `multiple` would also ack the abandoned ones.
    return this.abandoned ? 0 : this.unsettled.add({ fields });
  }

  get hasUnsettled(): boolean {
    return this.unsettled.size > 0;
  }

  isUnsettled(key: number): boolean {
    return this.unsettled.get(key) !== undefined;
  }

  /** Acks are batched: this one is sent together with the others from the same tick of the event loop. */
  ack(key: number): void {
    const message = this.unsettled.delete(key);
    if (!message || this.pendingAcks.push(message) > 1) return;
    if (this.isClosing) this.cancelFlush = this.clock.after(CLOSING_FLUSH_DELAY, () => this.flush());
    else process.nextTick(() => this.flush());
  }

  /**
   * Starts sending acks in fewer, larger batches. RabbitMQ queues up a channel's acks when many are on their way to a
   * quorum queue, and loses the queued ones if the channel closes.
   */
  prepareToClose(): void {
    this.isClosing = true;
  }

  /** Requeues with `basic.reject`, since from RabbitMQ 4.3 a `basic.nack` does not count toward the delivery limit. */
  requeue(key: number): void {
    const message = this.unsettled.delete(key);
    if (message) this.send(() => this.channel.reject(message as DriverMessage, true));
  }

  reject(key: number): void {
    const message = this.unsettled.delete(key);
    if (message) this.send(() => this.channel.reject(message as DriverMessage, false));
  }

  noteCancel(): void {
    this.isCancelled = true;
    this.frames = 0;
  }

  /** Sends the pending acks, and ignores all later acks and rejects. */
  finish(): void {
    this.flush();
    this.abandon();
  }

  /**
   * Like `finish`, but resolves only once closing the channel cannot lose an ack. Acks that RabbitMQ has forwarded to a
   * quorum queue are safe. Only those still queued in the broker's channel process are at risk.
   */
  async finishSafely(queue: string, consumerTag: string): Promise<void> {
    this.flush();
    const isAtRisk = this.hasSettled && !this.abandoned;
    const newest = this.unsettled.all().at(-1);
    this.abandon();
    if (!isAtRisk) return;
    if (this.frames > SAFE_COMMAND_COUNT) await this.waitUntilApplied(queue, consumerTag, newest);
    // By the time RabbitMQ answers this call, it has forwarded the acks that it had queued up for the quorum queue.
    await this.channel.checkQueue(queue);
  }

  /** Waits until a quorum queue has applied all earlier acks. It answers a cancel or a consume only after that. */
  private async waitUntilApplied(
    queue: string,
    consumerTag: string,
    newest: DeliveryRef | undefined,
  ): Promise<void> {
    // A CLI reader that has cancelled only waits: consuming again would raise a message's delivery count.
    if (!this.isClosing && this.isCancelled) return sleep(this.clock, CLOSING_FLUSH_DELAY);
    if (!this.isClosing) return this.channel.cancel(consumerTag).then(ignore);
    // Wait for the answer to an extra `basic.consume`. A `basic.cancel` will not do: our consumer is either cancelled
    // already, or must stay the queue's single active consumer until the channel closes.
    await this.channel.prefetch(1);
    await this.channel.consume(queue, ignore);
    // Requeue our messages first, so that they stay ahead of any message that the extra consumer received.
    if (this.isCancelled && newest) this.channel.nack(newest as DriverMessage, true, true);
  }

  /** An ack with `multiple` covers all earlier tags, so deliveries newer than an unsettled one are acked one by one. */
  private flush(): void {
    const acks = this.pendingAcks;
    if (acks.length === 0) return;
    this.pendingAcks = [];
    const oldest = this.unsettled.first();
    const oldestUnsettledTag = oldest ? tagOf(oldest) : Infinity;
    let newestBelowOldest: DeliveryRef | undefined;
    for (const message of acks) {
      if (tagOf(message) > oldestUnsettledTag) this.send(() => this.channel.ack(message as DriverMessage));
      else if (!newestBelowOldest || tagOf(message) > tagOf(newestBelowOldest)) newestBelowOldest = message;
    }
    if (newestBelowOldest) this.send(() => this.channel.ack(newestBelowOldest as DriverMessage, true));
  }

  /** Forgets all unsettled deliveries. The broker requeues them when the channel closes. */
  private abandon(): void {
    this.abandoned = true;
    this.cancelFlush();
    this.unsettled = new SequenceMap();
    this.pendingAcks = [];
  }

  private send(frame: () => void): void {
    this.hasSettled = true;
    this.frames += 1;
    try {
      frame();
    } catch {
      // amqplib throws once the channel or its connection has started to close.
      this.abandon();
    }
  }
}

function tagOf(message: DeliveryRef): number {
  return message.fields.deliveryTag;
}
