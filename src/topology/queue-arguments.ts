import { omitUndefined } from '../config/validate.js';
import { ARGUMENT_KEYS } from '../config/raw-queue-arguments.js';
import type { Arguments, DeadLetterSettings, QueueSettings } from '../config/settings.js';
import { AT_LEAST_ONCE, NO_DELIVERY_LIMIT } from './declaration.js';

/** A queue's declaration arguments. Few are added to the configured ones, so other services can declare it too. */
export function queueArguments(queue: QueueSettings, isParking: boolean): Arguments {
  const keys = [...ARGUMENT_KEYS].filter(([, [key]]) => key !== 'deadLetter');
  const configured = Object.fromEntries(keys.map(([name, [key]]) => [name, queue[key]]));
  const deadLetter = deadLettersToParking(queue, isParking) ? parkingDeadLetter(queue) : queue.deadLetter;
  return {
    'x-queue-type': queue.type,
    ...(isParking && queue.type === 'quorum' && NO_DELIVERY_LIMIT),
    ...(deadLetter && deadLetterArguments(deadLetter)),
    ...omitUndefined(configured),
    ...queue.arguments,
  };
}

/** Whether a quorum queue dead-letters to its parking queue, so that its delivery limit does not drop messages. */
export function deadLettersToParking(queue: QueueSettings, isParking: boolean): boolean {
  return (
    queue.type === 'quorum' && !isParking && queue.deadLetter === undefined && queue.parkIn !== undefined
  );
}

function parkingDeadLetter(queue: QueueSettings): DeadLetterSettings {
  const dropsHead = queue.overflow === 'drop-head';
  return { exchange: '', routingKey: queue.parkIn, strategy: dropsHead ? undefined : 'at-least-once' };
}

function deadLetterArguments({ exchange, routingKey, strategy }: DeadLetterSettings): Arguments {
  return {
    ...omitUndefined({
      'x-dead-letter-exchange': exchange,
      'x-dead-letter-routing-key': routingKey,
      'x-dead-letter-strategy': strategy,
    }),
    ...(strategy === 'at-least-once' && AT_LEAST_ONCE),
  };
}
