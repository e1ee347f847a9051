import { closeReasonOf, isQueueUnavailable, NOT_FOUND } from '../../transport/broker-errors.js';
import { sleep } from '../../util/async.js';
import { systemClock } from '../../util/clock.js';
import { withDeadline } from '../../util/deadline.js';
import { cancelsTimedOutConsumers } from '../connection/broker-version.js';
import type { Connection } from '../connection/connection.js';

/** The queue check has a timeout, because RabbitMQ takes a minute to answer for a classic queue whose node is down. */
const CHECK_TIMEOUT = 2000;

/** A queue that is being deleted cancels its consumers first and briefly looks empty, so check it several times. */
const MAX_CHECKS = 5;
const CHECK_INTERVAL = 100;

const CANCELLED = 'the broker cancelled it';
const UNAVAILABLE = `${CANCELLED}, because the queue or its node is unavailable`;

/** Explains why the broker cancelled a consumer. `basic.cancel` carries no reason, so this checks the queue. */
export async function explainCancel(
  connection: Connection,
  queue: string,
  hasUnacked: boolean,
): Promise<string> {
  try {
    await withDeadline(systemClock, CHECK_TIMEOUT, Error, () => checkQueueExists(connection, queue));
  } catch (failure) {
    const refusal = closeReasonOf(failure);
    if (!refusal || isQueueUnavailable(refusal)) return UNAVAILABLE;
    return refusal.code === NOT_FOUND
      ? `${CANCELLED}, as it does when the queue is deleted`
      : `${CANCELLED}: ${refusal.text}`;
  }
  const otherCauses = 'its leader or replica has moved, or it was deleted and recreated';
  return hasUnacked && cancelsTimedOutConsumers(connection)
    ? `${CANCELLED}, most likely because a message was unacked for longer than the consumer timeout. Make the ` +
        `handler faster, or raise the queue's consumer-timeout. Otherwise ${otherCauses}`
    : `${CANCELLED} although the queue exists: ${otherCauses}`;
}

function checkQueueExists(connection: Connection, queue: string): Promise<void> {
  return connection.withChannel(async (channel) => {
    for (let attempt = 1; attempt <= MAX_CHECKS; attempt++) {
      const { messageCount, consumerCount } = await channel.checkQueue(queue);
      if (messageCount + consumerCount > 0) return;
      await sleep(systemClock, CHECK_INTERVAL);
    }
  });
}
