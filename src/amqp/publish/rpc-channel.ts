import type { ConfirmChannel } from 'amqplib';
import { describeAddress, DIRECT_REPLY_TO } from '../../message/message.js';
import type { PendingPublish } from '../../transport/publish-buffer.js';
import type { ReplyListener } from '../../transport/transport.js';
import { RabbitError } from '../../util/errors.js';
import { closeChannel } from '../connection/connection.js';
import { toMessage } from '../consume/subscription.js';
import type { PublishChannelHooks } from './publish-channel.js';

/**
 * Makes a publish line carry requests. Replies come back on the very channel that sent the request, so once
 * that is gone, sending again could only run the request twice.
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
      for (const request of unconfirmed) request.fail(interrupted(request));
      // A request that the broker refused is to hear that first. The next channel is some round trips away.
      setImmediate(() => listener.onInterrupted());
    },
  };
}

function interrupted({ message }: PendingPublish): RabbitError {
  return new RabbitError(
    'RPC_INTERRUPTED',
    `The request to ${describeAddress(message)} can no longer be answered: the connection or the channel that it ` +
      'was sent on has closed. It may have run.',
  );
}
