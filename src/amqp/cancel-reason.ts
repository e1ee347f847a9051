import { systemClock } from '../message/clock.js';
import { sleep, withDeadline } from '../message/waiting.js';
import { cancelsTimedOutConsumers } from './broker-version.js';
import { isAway, NOT_FOUND, refusalIn } from './refusals.js';
import type { Session } from './session.js';

/** The broker takes a minute to answer for a classic queue whose node is down. */
const PATIENCE = 2000;

/** A queue cancels its consumers just before it is gone, and until then looks empty and unused. */
const LOOKS = 5;
const LOOK_EVERY = 100;

const CANCELLED = 'the broker cancelled it';
const UNAVAILABLE = `${CANCELLED}, because the queue or its node is unavailable`;

/** A `basic.cancel` carries no reason, so this asks what has become of the queue. */
export async function explainCancel(
  session: Session,
  queue: string,
  holdsMessages: boolean,
): Promise<string> {
  try {
    await withDeadline(systemClock, PATIENCE, Error, () => expectQueue(session, queue));
  } catch (failure) {
    const refusal = refusalIn(failure);
    if (!refusal || isAway(refusal)) return UNAVAILABLE;
    return refusal.code === NOT_FOUND
      ? `${CANCELLED}, as it does when the queue is deleted`
      : `${CANCELLED}: ${refusal.text}`;
  }
  const otherCauses = 'its leader or replica has moved, or it was deleted and made again';
  return holdsMessages && cancelsTimedOutConsumers(session)
    ? `${CANCELLED}, most likely because a message was unacked for longer than the consumer timeout. Make the ` +
        `handler faster, or raise the queue's consumer-timeout. Otherwise ${otherCauses}`
    : `${CANCELLED} although the queue exists: ${otherCauses}`;
}

function expectQueue(session: Session, queue: string): Promise<void> {
  return session.withChannel(async (channel) => {
    for (let look = 1; look <= LOOKS; look++) {
      const { messageCount, consumerCount } = await channel.checkQueue(queue);
      if (messageCount + consumerCount > 0) return;
      await sleep(systemClock, LOOK_EVERY);
    }
  });
}
