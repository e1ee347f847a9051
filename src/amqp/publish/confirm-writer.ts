import type { Channel, ConfirmChannel, Message as DriverMessage } from 'amqplib';
import { HeaderFrameTooLargeError } from '../../frames/protocol.js';
import type { OutgoingMessage } from '../../message/message.js';
import {
  type CloseReason,
  closeReasonOf,
  headersTooLarge,
  nackedPublish,
  unroutable,
} from '../../transport/broker-errors.js';
import type { PendingPublish } from '../../transport/publish-buffer.js';
import { errorMessage, RabbitError } from '../../util/errors.js';
import { flushFrames, sendMessage, toMessage } from '../amqplib-frames.js';
import { ConfirmTracker } from './confirm-tracker.js';

const FLUSH_EVERY = 32;

/** Writes messages on one confirm channel, and matches the broker's acks, nacks and returns to them. */
export class ConfirmWriter {
  /** Written but not yet confirmed. After the channel closes, the broker may or may not have these messages. */
  readonly unconfirmed: ConfirmTracker;
  closed = false;
  /** The broker's reason, if the broker closed the channel. */
  refusal: CloseReason | undefined;
  hasNacked = false;
  private congested = false;
  private lastWasIsolated = false;
  private writtenThisTurn = 0;

  /** `onChange` is called when the channel closes, and whenever it may be able to accept more messages. */
  constructor(
    private readonly channel: ConfirmChannel,
    onChange: () => void,
    confirm: (publish: PendingPublish) => void,
  ) {
    this.unconfirmed = new ConfirmTracker(onChange);
    channel.on('ack', (answer) => this.unconfirmed.answer(answer, confirm));
    channel.on('nack', (answer) => {
      this.hasNacked = true;
      this.unconfirmed.answer(answer, (publish) => publish.fail(nackedPublish(publish.message)));
    });
    channel.on('return', (returned) => this.onReturn(returned));
    channel.on('error', (error) => (this.refusal = closeReasonOf(error)));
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
    return this.unconfirmed.size === 0 || !(publish.isIsolated || this.lastWasIsolated);
  }

  /** Returns false if the connection is closing, in which case the publish must wait for the next channel. */
  write(publish: PendingPublish): boolean {
    publish.markWritten();
    if (publish.settled) return true;
    try {
      this.congested = !sendMessage(this.channel, publish.message);
    } catch (cause) {
      // While the connection is closing, the message waits, and is sent after the reconnect.
      if (!failIfUnencodable(publish, cause)) this.congested = true;
      return publish.settled;
    }
    this.lastWasIsolated = publish.isIsolated;
    publish.moveTo(this.unconfirmed);
    this.flushEarly();
    return true;
  }

  /** Flushes the first message of an event loop turn at once, and then every 32nd, so the broker can start early. */
  private flushEarly(): void {
    if (this.writtenThisTurn === 0) setImmediate(() => (this.writtenThisTurn = 0));
    if (this.writtenThisTurn++ % FLUSH_EVERY === 0) this.congested = !flushFrames(this.channel);
  }

  private onReturn(message: DriverMessage): void {
    const publish = this.unconfirmed.takeReturned({ ...message.fields, ...toMessage(message) });
    publish?.fail(unroutable(publish.message));
  }
}

/** Takes what `sendMessage` threw. Fails the publish and returns true, unless the channel or connection is closing. */
function failIfUnencodable(publish: PendingPublish, cause: unknown): boolean {
  if ((cause as Error).name === 'IllegalOperationError') return false;
  publish.fail(
    cause instanceof HeaderFrameTooLargeError
      ? headersTooLarge(publish.message, cause.frameMax)
      : new RabbitError('INVALID_MESSAGE', `The message cannot be encoded: ${errorMessage(cause)}`, {
          cause,
        }),
  );
  return true;
}

/** Like `sendMessage`, but if the message cannot be encoded, it fails `publish` and returns false. */
export function sendOrFail(channel: Channel, message: OutgoingMessage, publish: PendingPublish): boolean {
  try {
    sendMessage(channel, message);
    return true;
  } catch (cause) {
    if (failIfUnencodable(publish, cause)) return false;
    throw cause;
  }
}
