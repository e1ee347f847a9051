import type { Channel } from 'amqplib';
import { type CloseReason, closeReasonOf } from '../../transport/broker-errors.js';
import type { PendingPublish } from '../../transport/publish-buffer.js';
import { tx } from '../amqplib-internals.js';
import { closeChannel, type Connection } from '../connection/connection.js';
import { sendOrFail } from './confirm-writer.js';

const NO_CONTENT = Buffer.alloc(0);

/** Without this header, a recent-history exchange would store the probe message and deliver it later. */
const SKIP_RECENT_HISTORY = { headers: { 'x-recent-history-no-store': true } };

/**
 * Tests whether a publish would make the broker close the channel, which would affect other messages too. The probe
 * publishes on a separate channel, in a transaction that it rolls back: the broker checks the exchange, the permissions
 * and the size, but delivers nothing.
 *
 * The first message to each exchange is probed, and so are the unconfirmed messages after a channel error.
 */
export class PublishProbe {
  private channel: Channel | undefined;
  private readonly exchanges = new Set<string>();
  private readonly addresses = new Set<string>();
  private largestBody = 0;

  constructor(private readonly connection: Connection) {}

  hasPassed({ message, channelFailures }: PendingPublish): boolean {
    if (channelFailures === 0) return this.exchanges.has(message.exchange);
    return message.content.length <= this.largestBody && this.addresses.has(addressKey(message));
  }

  /**
   * Resolves to the broker's error, if it refuses the message. Fails the publish if its address cannot be encoded.
   * Rejects if the connection is lost.
   */
  async run(publish: PendingPublish): Promise<CloseReason | undefined> {
    const { message, channelFailures } = publish;
    const afterFailure = channelFailures > 0;
    const channel = (this.channel ??= await this.open());
    try {
      // Older brokers deliver a direct reply even inside a transaction, so use an empty key on the default exchange.
      const routingKey = message.exchange === '' ? '' : message.routingKey;
      const content = afterFailure ? message.content : NO_CONTENT;
      const probe = {
        exchange: message.exchange,
        routingKey,
        mandatory: false,
        content,
        properties: SKIP_RECENT_HISTORY,
      };
      if (!sendOrFail(channel, probe, publish)) return undefined;
      await tx(channel, 'rollback');
    } catch (failure) {
      this.channel = undefined;
      const refusal = closeReasonOf(failure);
      if (!refusal) throw failure;
      return refusal;
    }
    this.exchanges.add(message.exchange);
    if (afterFailure) {
      this.addresses.add(addressKey(message));
      this.largestBody = Math.max(this.largestBody, message.content.length);
    }
    return undefined;
  }

  close(): void {
    if (this.channel) void closeChannel(this.channel);
  }

  private async open(): Promise<Channel> {
    const channel = await this.connection.openChannel();
    await tx(channel, 'select');
    return channel;
  }
}

function addressKey({ exchange, routingKey }: PendingPublish['message']): string {
  return exchange === '' ? '' : JSON.stringify([exchange, routingKey]);
}
