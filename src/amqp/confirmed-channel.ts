import type { ConfirmChannel, Message as DriverMessage } from 'amqplib';
import { messageOf, RabbitError } from '../message/errors.js';
import type { PendingPublish } from './backlog.js';
import { flushChannel, publishChecked } from './driver-internals.js';
import { nackedPublish, type Refusal, refusalIn, unroutable } from './refusals.js';
import { fromDriver } from './subscription.js';
import { Unconfirmed } from './unconfirmed.js';

const FLUSH_EVERY = 32;

/** Writes publishes on one channel, and matches the broker's confirms and returns to them. */
export class ConfirmedChannel {
  /** Once the channel has closed, these are the ones whose fate is unknown. */
  readonly unconfirmed: Unconfirmed;
  closed = false;
  /** Set when it was the broker that closed the channel. */
  refusal: Refusal | undefined;
  hasNacked = false;
  private congested = false;
  private lastWentAlone = false;
  private writtenThisTurn = 0;

  /** `onChange` is called when it has closed, or may accept what it did not before. */
  constructor(
    private readonly channel: ConfirmChannel,
    onChange: () => void,
    confirm: (publish: PendingPublish) => void,
  ) {
    this.unconfirmed = new Unconfirmed(onChange);
    channel.on('ack', (answer) => this.unconfirmed.answer(answer, confirm));
    channel.on('nack', (answer) => {
      this.hasNacked = true;
      this.unconfirmed.answer(answer, refuse);
    });
    channel.on('return', (returned) => this.returned(returned));
    channel.on('error', (error) => (this.refusal = refusalIn(error)));
    channel.on('drain', () => {
      this.congested = false;
      onChange();
    });
    channel.on('close', () => {
      this.closed = true;
      onChange();
    });
  }

  accepts(publish: PendingPublish): boolean {
    if (this.closed || this.congested) return false;
    return this.unconfirmed.size === 0 || !(publish.goesAlone || this.lastWentAlone);
  }

  /** False if the publish has to wait for another channel. */
  write(publish: PendingPublish): boolean {
    publish.markWritten();
    if (publish.settled) return true;
    try {
      this.congested = !publishChecked(this.channel, publish.message);
    } catch (cause) {
      // While the connection is closing, the message waits for the next one.
      if ((cause as Error).name === 'IllegalOperationError') this.congested = true;
      else publish.fail(unencodable(cause));
      return publish.settled;
    }
    this.lastWentAlone = publish.goesAlone;
    publish.join(this.unconfirmed);
    this.flushEarly();
    return true;
  }

  /** A lone message need not wait for the end of the turn, and the broker can start on a burst while it is being made. */
  private flushEarly(): void {
    if (this.writtenThisTurn === 0) setImmediate(() => (this.writtenThisTurn = 0));
    if (this.writtenThisTurn++ % FLUSH_EVERY === 0) this.congested = !flushChannel(this.channel);
  }

  private returned(message: DriverMessage): void {
    const publish = this.unconfirmed.takeReturned({ ...message.fields, ...fromDriver(message) });
    publish?.fail(unroutable(publish.message));
  }
}

function refuse(publish: PendingPublish): void {
  publish.fail(nackedPublish(publish.message));
}

function unencodable(cause: unknown): RabbitError {
  return new RabbitError('INVALID_MESSAGE', `The message cannot be encoded: ${messageOf(cause)}`, { cause });
}
