import { copyForQueue } from '../../message/message-copy.js';
import { republishToQueue } from '../../topology/republish-to-queue.js';
import type { Plan } from '../../topology/plan.js';
import type { AdminClient } from '../admin-client.js';
import { type DeadLetter, deadLetterRoutingKey } from './dead-letter.js';

/** Sends a parked message to `queue` with its attempt count reset. Resolves when the broker confirms it. */
export async function replayMessage(
  client: AdminClient,
  plan: Plan,
  queue: string,
  letter: DeadLetter,
): Promise<void> {
  const deadLetterKey = deadLetterRoutingKey(letter, queue);
  const { message, bytes } = copyForQueue(queue, letter, { ...letter, queue, deadLetterKey }, {});
  await republishToQueue(plan, message, deadLetterKey, (route, onWrite) =>
    client.publish({ ...route, bytes }, { onWrite }),
  );
}
