import { isShortString, MAX_NAME_BYTES } from '../message/header-table.js';
import type { Plan } from '../topology/plan.js';
import { RabbitError } from '../util/errors.js';

/** Resolves a queue's configuration key to its name on the broker. Any other string is used as the name itself. */
export function resolveQueueName(plan: Plan, queue: string): string {
  const name = plan.queues.get(queue)?.name ?? queue;
  // In AMQP, an empty queue name refers to the queue that the channel declared last, so it is rejected.
  if (isShortString(name) && name !== '') return name;
  throw new RabbitError('INVALID_CONFIG', `A queue's name must be a string of 1 to ${MAX_NAME_BYTES} bytes.`);
}
