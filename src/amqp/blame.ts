import { isDirectReply } from '../message/message.js';
import { failsOverDeadCallers } from './broker-version.js';
import type { ConfirmedChannel } from './confirmed-channel.js';
import { crashedPublish, type Refusal, refusedPublish } from './refusals.js';
import type { Session } from './session.js';
import type { Unconfirmed } from './unconfirmed.js';

/**
 * The broker does not say which message made it close a channel or a connection. Suspects are rehearsed, and
 * after a second time each goes alone, so that no message can keep its neighbours from getting through.
 */
export function blame(
  { unconfirmed, refusal: ofChannel }: Pick<ConfirmedChannel, 'unconfirmed' | 'refusal'>,
  session: Pick<Session, 'refusal' | 'crash' | 'server'>,
): void {
  const refusal = ofChannel ?? session.refusal;
  const lone = unconfirmed.lone();
  if (refusal) {
    // A connection has other channels, so it takes more than one coincidence.
    if (lone && (ofChannel ?? lone.goesAlone)) lone.fail(refusedPublish(lone.message, refusal));
  } else if (session.crash) {
    if (lone?.goesAlone) lone.fail(crashedPublish(lone.message, session.crash));
    if (failsOverDeadCallers(session) && dropDirectReplies(unconfirmed, session.crash)) return;
  } else return;
  for (const publish of unconfirmed.all()) publish.suspicions += 1;
}

/** Many may be to blame, and finding each would cost a connection. Returns whether there were any. */
function dropDirectReplies(unconfirmed: Unconfirmed, crash: Refusal): boolean {
  const replies = unconfirmed.all().filter(({ message }) => isDirectReply(message));
  for (const reply of replies) reply.fail(crashedPublish(reply.message, crash));
  return replies.length > 0;
}
