import type { ConfirmChannel } from 'amqplib';
import { DIRECT_REPLY_TO } from '../../message/message.js';
import { CHANNEL_CLOSED, interruptedRequest } from '../../transport/broker-errors.js';
import type { PendingPublish } from '../../transport/publish-buffer.js';
import type { ReplyListener } from '../../transport/transport.js';
import { toMessage } from '../amqplib-frames.js';
import { closeChannel } from '../connection/connection.js';
import type { PublishChannelHooks } from './publish-channel.js';

/**
 * Adapts a `PublishChannel` to RPC requests. Direct reply-to answers only on the channel that sent the request, so
 * requests are failed, not resent, when that channel closes. Resending could run a request twice.
 */
export function rpcChannelHooks(listener: ReplyListener): PublishChannelHooks {
  return {
    prepare: (channel: ConfirmChannel): Promise<unknown> =>
      channel.consume(
        DIRECT_REPLY_TO,
        (reply) => (reply ? listener.onReply(toMessage(reply)) : void closeChannel(channel)),
        { noAck: true },
      ),
    needsChannel: (): boolean => listener.awaitsReply(),
    onClosed(unconfirmed: readonly PendingPublish[]): void {
      for (const request of unconfirmed) request.fail(interruptedRequest(request.message, CHANNEL_CLOSED));
      // Deferred, so that a refused request fails with the broker's error first. No new channel can open that soon.
      setImmediate(() => listener.onInterrupted());
    },
  };
}
