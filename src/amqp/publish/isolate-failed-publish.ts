import { isDirectReply } from '../../message/message.js';
import { type CloseReason, crashedPublish, refusedPublish } from '../../transport/broker-errors.js';
import { crashesOnReplyToDownNode } from '../connection/broker-version.js';
import type { Connection } from '../connection/connection.js';
import type { ConfirmTracker } from './confirm-tracker.js';
import type { ConfirmWriter } from './confirm-writer.js';

/**
 * The broker does not say which message made it close a channel or a connection. Suspects are rehearsed, and
 * after a second time each goes alone, so that no message can keep its neighbours from getting through.
 */
export function isolateFailedPublish(
  { unconfirmed, refusal: channelRefusal }: Pick<ConfirmWriter, 'unconfirmed' | 'refusal'>,
  connection: Pick<Connection, 'refusal' | 'internalError' | 'server'>,
): void {
  const refusal = channelRefusal ?? connection.refusal;
  const only = unconfirmed.onlyOutstanding();
  if (refusal) {
    // A connection has other channels, so it takes more than one coincidence.
    if (only && (channelRefusal ?? only.isIsolated)) only.fail(refusedPublish(only.message, refusal));
  } else if (connection.internalError) {
    if (only?.isIsolated) only.fail(crashedPublish(only.message, connection.internalError));
    if (crashesOnReplyToDownNode(connection) && dropDirectReplies(unconfirmed, connection.internalError))
      return;
  } else return;
  for (const publish of unconfirmed.all()) publish.channelFailures += 1;
}

/** Many may be to blame, and finding each would cost a connection. Returns whether there were any. */
function dropDirectReplies(unconfirmed: ConfirmTracker, internalError: CloseReason): boolean {
  const replies = unconfirmed.all().filter(({ message }) => isDirectReply(message));
  for (const reply of replies) reply.fail(crashedPublish(reply.message, internalError));
  return replies.length > 0;
}
