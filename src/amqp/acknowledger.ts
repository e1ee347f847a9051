import type { Channel, Message as DriverMessage } from 'amqplib';
import type { Clock } from '../message/clock.js';
import { Roll } from '../message/roll.js';
import { ignore, sleep } from '../message/waiting.js';

/** All that the driver reads to settle a delivery. Without the body, one that is only held costs little. */
type Receipt = Pick<DriverMessage, 'fields'>;

const SLOW_FLUSH = 100;
const LINGER = 100;

/**
 * Settles one channel's deliveries, each at most once. Tags mean nothing on another channel, so after this one
 * has closed it does nothing.
 */
export class Acknowledger {
  /** In the order of delivery, which is the order of their tags. */
  private unsettled = new Roll<Receipt>();
  private finished: Receipt[] = [];
  private abandoned = false;
  private slow = false;
  private cancelFlush: () => void = ignore;
  private lastAckAt = -Infinity;

  constructor(
    private readonly channel: Channel,
    private readonly clock: Clock,
  ) {
    channel.on('close', () => this.abandon());
  }

  /** Returns the place by which the other methods know it. */
  track({ fields }: Receipt): number {
    // Otherwise its `multiple` ack would cover what was abandoned.
    return this.abandoned ? 0 : this.unsettled.add({ fields });
  }

  holds(place: number): boolean {
    return this.unsettled.get(place) !== undefined;
  }

  /** The ack goes out with the others of this turn of the event loop. */
  ack(place: number): void {
    const message = this.unsettled.delete(place);
    if (!message || this.finished.push(message) > 1) return;
    if (this.slow) this.cancelFlush = this.clock.after(SLOW_FLUSH, () => this.flush());
    else process.nextTick(() => this.flush());
  }

  /**
   * The broker holds back the acks of a channel that has many on their way to a quorum queue, and forgets them if it
   * closes. So the last ones are gathered into few.
   */
  slowDown(): void {
    this.slow = true;
  }

  /** With `basic.reject`, since from RabbitMQ 4.3 a `basic.nack` does not count toward a delivery limit. */
  requeue(place: number): void {
    const message = this.unsettled.delete(place);
    if (message) this.send(() => this.channel.reject(message as DriverMessage, true));
  }

  reject(place: number): void {
    const message = this.unsettled.delete(place);
    if (message) this.send(() => this.channel.reject(message as DriverMessage, false));
  }

  /**
   * Sends the last acks, and settles nothing more. Resolves once the channel may close: a quorum queue can hear of
   * that before it has heard of an ack just ahead of it, and no method waits for an ack to take effect.
   */
  async finish(): Promise<void> {
    this.flush();
    const wait = this.abandoned ? 0 : this.lastAckAt + LINGER - this.clock.monotonic();
    this.abandon();
    if (wait > 0) await sleep(this.clock, wait);
  }

  /** A `multiple` ack covers every earlier tag, so it may only reach up to the oldest unsettled one. */
  private flush(): void {
    const finished = this.finished;
    if (finished.length === 0) return;
    this.finished = [];
    this.lastAckAt = this.clock.monotonic();
    const oldest = this.unsettled.first();
    const barrier = oldest ? tagOf(oldest) : Infinity;
    this.send(() => {
      let endOfRun: Receipt | undefined;
      for (const message of finished) {
        if (tagOf(message) > barrier) this.channel.ack(message as DriverMessage);
        else if (!endOfRun || tagOf(message) > tagOf(endOfRun)) endOfRun = message;
      }
      if (endOfRun) this.channel.ack(endOfRun as DriverMessage, true);
    });
  }

  /** Leaves all that is unsettled to the broker, which takes it back when the channel closes. */
  private abandon(): void {
    this.abandoned = true;
    this.cancelFlush();
    this.unsettled = new Roll();
    this.finished = [];
  }

  private send(frames: () => void): void {
    try {
      frames();
    } catch {
      // The channel or its connection has begun to close.
      this.abandon();
    }
  }
}

function tagOf(message: Receipt): number {
  return message.fields.deliveryTag;
}
