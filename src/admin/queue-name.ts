import { RabbitError } from '../util/errors.js';
import { isShortString, MAX_NAME_BYTES } from '../message/header-table.js';
import type { Plan } from '../topology/plan.js';

/** The name on the broker of the queue with this key. Any other text is taken for a name. */
export function resolveQueueName(plan: Plan, queue: string): string {
  const name = plan.queues.get(queue)?.name ?? queue;
  // To the broker, the empty name means the queue that the channel declared last.
  if (isShortString(name) && name !== '') return name;
  throw new RabbitError('INVALID_CONFIG', `A queue's name must be a string of 1 to ${MAX_NAME_BYTES} bytes.`);
}
