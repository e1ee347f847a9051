import { isDeepStrictEqual } from 'node:util';
import type { ConfirmChannel, Message as DriverMessage } from 'amqplib';
import { messageOf, RabbitError } from '../message/errors.js';
import type { PendingPublish } from './backlog.js';
import { nackedPublish, type Refusal, refusalIn, unroutable } from './refusals.js';

/** Writes publishes on one channel, and matches the broker's confirms and returns to them. */
export class ConfirmedChannel {
  /** In the order written. Once the channel has closed, these are the ones whose fate is unknown. */
  readonly unconfirmed = new Set<PendingPublish>();
  state: 'writable' | 'congested' | 'closed' = 'writable';
  /** Set when it was the broker that closed the channel. */
  refusal: Refusal | undefined;

  constructor(
    private readonly channel: ConfirmChannel,
    onChange: () => void,
  ) {
    channel.on('return', (returned) => this.returned(returned));
    channel.on('error', (error) => (this.refusal = refusalIn(error)));
    channel.on('drain', () => {
      if (this.state === 'congested') this.state = 'writable';
      onChange();
    });
    // Before amqplib's own listener, which fails the unconfirmed as if the broker had nacked them.
    channel.prependListener('close', () => {
      this.state = 'closed';
      onChange();
    });
  }

  write(publish: PendingPublish): void {
    publish.join(this.unconfirmed);
    publish.markWritten();
    const { exchange, routingKey, content, properties, mandatory } = publish.message;
    const answered = (nack: unknown): void => {
      if (!nack) publish.confirm();
      else if (this.state !== 'closed') publish.fail(nackedPublish(publish.message));
    };
    try {
      if (!this.channel.publish(exchange, routingKey, content, { ...properties, mandatory }, answered)) {
        this.state = 'congested';
      }
    } catch (cause) {
      // While the connection is closing, the message waits for the next one.
      if ((cause as Error).name === 'IllegalOperationError') return;
      publish.fail(
        new RabbitError('INVALID_MESSAGE', `The message cannot be encoded: ${messageOf(cause)}`, { cause }),
      );
    }
  }

  /**
   * A return comes before its confirm, in the order of publishing, but has no sequence number. Ids need not be
   * unique, so it is matched on all that the broker can route by.
   */
  private returned({ fields, properties, content }: DriverMessage): void {
    let match: PendingPublish | undefined;
    for (const publish of this.unconfirmed) {
      const { message } = publish;
      const alike =
        message.properties.messageId === properties.messageId &&
        message.mandatory &&
        message.exchange === fields.exchange &&
        message.routingKey === fields.routingKey &&
        message.content.equals(content);
      if (!alike) continue;
      match ??= publish;
      if (isDeepStrictEqual(message.properties.headers, properties.headers)) {
        match = publish;
        break;
      }
    }
    match?.fail(unroutable(match.message));
  }
}
