import { isDirectReply } from '../../message/message.js';
import { type CloseReason, crashedPublish, refusedPublish } from '../../transport/broker-errors.js';
import { crashesOnReplyToDownNode } from '../connection/broker-version.js';
import type { Connection } from '../connection/connection.js';
import type { ConfirmTracker } from './confirm-tracker.js';
import type { ConfirmWriter } from './confirm-writer.js';

/**
 * Finds the message that made the broker close a channel or connection, which the broker does not name. After one
 * failure, each unconfirmed message is probed. After two, each is sent alone, so that only the bad one fails.
 */
export function isolateFailedPublish(
  { unconfirmed, refusal: channelRefusal }: Pick<ConfirmWriter, 'unconfirmed' | 'refusal'>,
  connection: Pick<Connection, 'refusal' | 'internalError' | 'server'>,
): void {
  const refusal = channelRefusal ?? connection.refusal;
  const only = unconfirmed.onlyOutstanding();
  if (refusal) {
    // Another channel may have caused a connection error, so fail the message only if it was already isolated.
    if (only && (channelRefusal ?? only.isIsolated)) only.fail(refusedPublish(only.message, refusal));
  } else if (connection.internalError) {
    if (only?.isIsolated) only.fail(crashedPublish(only.message, connection.internalError));
    if (crashesOnReplyToDownNode(connection) && dropDirectReplies(unconfirmed, connection.internalError))
      return;
  } else return;
  for (const publish of unconfirmed.all()) publish.channelFailures += 1;
}

/** Fails all unconfirmed direct replies, as testing each would cost a reconnect. Returns whether there were any. */
function dropDirectReplies(unconfirmed: ConfirmTracker, internalError: CloseReason): boolean {
  const replies = unconfirmed.all().filter(({ message }) => isDirectReply(message));
  for (const reply of replies) reply.fail(crashedPublish(reply.message, internalError));
  return replies.length > 0;
}
