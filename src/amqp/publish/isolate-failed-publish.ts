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
  { unconfirmed, refusal: ofChannel }: Pick<ConfirmWriter, 'unconfirmed' | 'refusal'>,
  session: Pick<Connection, 'refusal' | 'internalError' | 'server'>,
): void {
  const refusal = ofChannel ?? session.refusal;
  const lone = unconfirmed.onlyOutstanding();
  if (refusal) {
    // A connection has other channels, so it takes more than one coincidence.
    if (lone && (ofChannel ?? lone.isIsolated)) lone.fail(refusedPublish(lone.message, refusal));
  } else if (session.internalError) {
    if (lone?.isIsolated) lone.fail(crashedPublish(lone.message, session.internalError));
    if (crashesOnReplyToDownNode(session) && dropDirectReplies(unconfirmed, session.internalError)) return;
  } else return;
  for (const publish of unconfirmed.all()) publish.channelFailures += 1;
}

/** Many may be to blame, and finding each would cost a connection. Returns whether there were any. */
function dropDirectReplies(unconfirmed: ConfirmTracker, crash: CloseReason): boolean {
  const replies = unconfirmed.all().filter(({ message }) => isDirectReply(message));
  for (const reply of replies) reply.fail(crashedPublish(reply.message, crash));
  return replies.length > 0;
}
