import type { Channel } from 'amqplib';
import type { OutgoingMessage } from '../../message/message.js';
import {
  closeReasonOf,
  partlyUnroutable,
  refusedTransaction,
  unroutable,
} from '../../transport/broker-errors.js';
import type { PendingPublish } from '../../transport/publish-buffer.js';
import type { RabbitError } from '../../util/errors.js';
import { tx } from '../amqplib-internals.js';
import { sendOrFail } from './confirm-writer.js';

/** Publishes `messages` in an AMQP transaction and settles `pending`. Rejects only if nothing was written. */
export async function commitTransaction(
  channel: Channel,
  messages: readonly OutgoingMessage[],
  pending: PendingPublish,
  saveNewQueues: () => Promise<void>,
): Promise<void> {
  await tx(channel, 'select');
  if (pending.settled) return;

  let returned: RabbitError | undefined;
  channel.on('return', ({ fields }) => (returned ??= unroutable(fields)));
  pending.markWritten();
  try {
    // Without a commit, the broker discards the earlier messages when the channel closes.
    if (!messages.every((message) => sendOrFail(channel, message, pending))) return;
    await tx(channel, 'commit');
    await saveNewQueues();
  } catch (failure) {
    const refusal = closeReasonOf(failure);
    if (!refusal) return pending.giveUp('before the connection was lost');
    return pending.fail(refusedTransaction(refusal));
  }
  if (!returned) return pending.confirm();
  pending.fail(partlyUnroutable(returned));
}
