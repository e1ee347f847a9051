import type { Channel, Message as DriverMessage } from 'amqplib';
import { ignore, sleep } from '../../util/async.js';
import type { Clock } from '../../util/clock.js';
import { SequenceMap } from '../../util/sequence-map.js';

/** All that the driver reads to settle a delivery. Without the body, one that is only held costs little. */
type DeliveryRef = Pick<DriverMessage, 'fields'>;

const CLOSING_FLUSH_DELAY = 100;

/** A channel holds back what it settles once 32 commands to a quorum queue are unanswered. This leaves a margin. */
const SAFE_COMMAND_COUNT = 24;

/**
 * Settles one channel's deliveries, each at most once. Tags mean nothing on another channel, so after this one
 * has closed it does nothing.
 */
export class Acknowledger {
  /** In the order of delivery, which is the order of their tags. */
  private unsettled = new SequenceMap<DeliveryRef>();
  private pendingAcks: DeliveryRef[] = [];
  private abandoned = false;
  private isClosing = false;
  private cancelFlush: () => void = ignore;
  private hasSettled = false;
  private isCancelled = false;
  /** Since the consumer began, or was cancelled. Each becomes at most one command to the queue. */
  private frames = 0;

  constructor(
    private readonly channel: Channel,
    private readonly clock: Clock,
  ) {
    channel.on('close', () => this.abandon());
  }

  /** Returns the place by which the other methods know it. */
  track({ fields }: DeliveryRef): number {
    // Otherwise its `multiple` ack would cover what was abandoned.
    return this.abandoned ? 0 : this.unsettled.add({ fields });
  }

  get hasUnsettled(): boolean {
    return this.unsettled.size > 0;
  }

  isUnsettled(key: number): boolean {
    return this.unsettled.get(key) !== undefined;
  }

  /** The ack goes out with the others of this turn of the event loop. */
  ack(key: number): void {
    const message = this.unsettled.delete(key);
    if (!message || this.pendingAcks.push(message) > 1) return;
    if (this.isClosing) this.cancelFlush = this.clock.after(CLOSING_FLUSH_DELAY, () => this.flush());
    else process.nextTick(() => this.flush());
  }

  /**
   * The broker holds back the acks of a channel that has many on their way to a quorum queue, and forgets them if it
   * closes. So the last ones are gathered into few.
   */
  prepareToClose(): void {
    this.isClosing = true;
  }

  /** With `basic.reject`, since from RabbitMQ 4.3 a `basic.nack` does not count toward a delivery limit. */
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

  /** Sends the last acks, and settles nothing more. */
  finish(): void {
    this.flush();
    this.abandon();
  }

  /**
   * As `finish`, and resolves once closing the channel cannot lose an ack. A command that the channel has passed on
   * reaches a quorum queue before the news of the close, so only those that it holds back are at risk.
   */
  async finishSafely(queue: string, consumerTag: string): Promise<void> {
    this.flush();
    const isAtRisk = this.hasSettled && !this.abandoned;
    const newest = this.unsettled.all().at(-1);
    this.abandon();
    if (!isAtRisk) return;
    if (this.frames > SAFE_COMMAND_COUNT) await this.waitUntilApplied(queue, consumerTag, newest);
    // This answer follows the queue's notice of what it has applied, at which the channel passes on the rest.
    await this.channel.checkQueue(queue);
  }

  /** A quorum queue answers a cancel or a consume once it has applied all earlier commands. */
  private async waitUntilApplied(
    queue: string,
    consumerTag: string,
    newest: DeliveryRef | undefined,
  ): Promise<void> {
    // A command that reads a queue, and has cancelled, must not count one more delivery against a message.
    if (!this.isClosing && this.isCancelled) return sleep(this.clock, CLOSING_FLUSH_DELAY);
    if (!this.isClosing) return this.channel.cancel(consumerTag).then(ignore);
    // A consumer that winds down has cancelled already, or must stay the active one until its messages are back.
    await this.channel.prefetch(1);
    await this.channel.consume(queue, ignore);
    // The message that this consumer may get has to go back behind ours.
    if (this.isCancelled && newest) this.channel.nack(newest as DriverMessage, true, true);
  }

  /** A `multiple` ack covers every earlier tag, so it may only reach up to the oldest unsettled one. */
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

  /** Leaves all that is unsettled to the broker, which takes it back when the channel closes. */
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
      // The channel or its connection has begun to close.
      this.abandon();
    }
  }
}

function tagOf(message: DeliveryRef): number {
  return message.fields.deliveryTag;
}
