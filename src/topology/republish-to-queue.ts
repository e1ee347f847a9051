import type { QueueSettings } from '../config/settings.js';
import { hasCode, type RabbitError } from '../util/errors.js';
import { isShortString, toShortString } from '../message/header-table.js';
import { Header } from '../message/headers.js';
import type { Address, OutgoingMessage } from '../message/message.js';
import type { DelayedRoute } from './delay-ladder.js';
import { toPartitionEntry } from './partitions.js';
import type { RoutingGraph } from './routing-graph.js';
import type { Plan } from './plan.js';
import { traceRoute } from './trace-route.js';

/** Queue settings that make the broker dead-letter a message without the consumer rejecting it. */
const DEAD_LETTER_TRIGGERS = ['messageTtl', 'maxLength', 'maxLengthBytes', 'deliveryLimit'] as const;

/** Publishes a message copy and resolves on the broker's confirm. Calls `onWrite` when the copy is written. */
export type PublishCopy = (route: DelayedRoute, onWrite?: () => void) => Promise<void>;

/**
 * Republishes a message copy to its queue without delay. `copy` is addressed by queue name, and `key` is the original
 * routing key. A queue with no dead-letter routing key dead-letters with the message's key, so the copy is sent through
 * the ladder's `level.now` exchange, which preserves `key`.
 *
 * If the app cannot use that exchange, the copy is sent by queue name and the broker's error is returned. The error is
 * thrown instead if the queue's settings show that the copy could then be lost as a dead letter.
 */
export async function republishToQueue(
  plan: Plan,
  copy: OutgoingMessage,
  key: string,
  publish: PublishCopy,
): Promise<RabbitError | undefined> {
  const queue = plan.routing.queues.get(copy.routingKey);
  if (queue?.partitions) {
    await publish(withOriginalKeys({ message: toPartitionEntry(copy, queue.name), needs: [] }, key));
    return undefined;
  }
  const byName = { message: copy, needs: [] };
  const keyIsName = key === copy.routingKey && copy.properties.headers[Header.cc] === undefined;
  if (keyIsName || (queue && !deadLettersWithMessageKey(plan, queue))) {
    await publish(byName);
    return undefined;
  }

  const routeWithKey = withOriginalKeys(plan.ladder.routeWithoutDelay(copy, copy.routingKey), key);
  let wasWritten = false;
  try {
    await publish(routeWithKey, () => (wasWritten = true));
    return undefined;
  } catch (error) {
    const isUnusable = hasCode(error, 'UNROUTABLE') || (hasCode(error, 'REFUSED') && !wasWritten);
    if (!isUnusable || (queue && deadLettersByItself(plan, queue))) throw error;
    await publish(byName);
    return error;
  }
}

/** Restores a copy's original routing key and CC. The ladder routes by headers, so only dead-lettering uses them. */
export function withOriginalKeys({ message, needs }: DelayedRoute, routingKey: string): DelayedRoute {
  const { [Header.cc]: CC, ...others } = message.properties.headers;
  const isKeyList = Array.isArray(CC) && CC.every(isShortString);
  const properties = isKeyList ? { ...message.properties, headers: { ...others, CC } } : message.properties;
  return { message: { ...message, routingKey: toShortString(routingKey), properties }, needs };
}

/** Whether dead letters keep their routing key. Also true with no dead-letter exchange, as a policy can add one. */
export function deadLettersWithMessageKey({ routing }: Plan, queue: QueueSettings): boolean {
  return queue.type !== 'stream' && routing.deadLetterRoute(queue)?.routingKey === undefined;
}

/** Whether the configuration routes an address to no queue. False if it reaches another service's exchange. */
export function reachesNoQueue(routing: RoutingGraph, address: Address): boolean {
  const hops = traceRoute(routing, address, { deadLetters: false });
  return !hops.some(({ kind, name }) => kind === 'queue' || routing.isExternal(name));
}

function deadLettersByItself({ routing }: Plan, queue: QueueSettings): boolean {
  return !!routing.deadLetterRoute(queue) && DEAD_LETTER_TRIGGERS.some((name) => queue[name] !== undefined);
}
