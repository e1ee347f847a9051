import type { QueueSettings } from '../config/settings.js';
import { RabbitError } from '../util/errors.js';
import { isShortString } from '../message/header-table.js';
import { Header } from '../message/headers.js';
import type { Address, OutgoingMessage } from '../message/message.js';
import type { DelayedRoute } from './delay-ladder.js';
import type { RoutingGraph } from './routing-graph.js';
import type { Plan } from './plan.js';
import { traceRoute } from './trace-route.js';

/** Settings by which the broker dead-letters a message without asking its consumer. */
const DEAD_LETTER_TRIGGERS = ['messageTtl', 'maxLength', 'maxLengthBytes', 'deliveryLimit'] as const;

/** Resolves on the broker's confirm. It calls `onWrite` if the copy gets as far as being written. */
export type PublishCopy = (route: DelayedRoute, onWrite?: () => void) => Promise<void>;

/**
 * Sends a copy back to its queue, with no delay. `copy` is addressed to the queue by name, and `key` is the routing
 * key of its original. A queue that dead-letters without a key of its own uses the message's, so the copy has to
 * arrive with `key`, through the ladder's exchange for copies.
 *
 * Where the app may not use that exchange, the copy goes by name, unless the configuration shows that it could then
 * be lost. Resolves to the broker's refusal in that case.
 */
export async function republishToQueue(
  plan: Plan,
  copy: OutgoingMessage,
  key: string,
  publish: PublishCopy,
): Promise<RabbitError | undefined> {
  const queue = plan.routing.queues.get(copy.routingKey);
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

/** Gives a copy the routing keys of its original. The ladder routes by headers, so only dead-lettering reads them. */
export function withOriginalKeys({ message, needs }: DelayedRoute, routingKey: string): DelayedRoute {
  const { [Header.cc]: CC, ...others } = message.properties.headers;
  const isKeyList = Array.isArray(CC) && CC.every(isShortString);
  const properties = isKeyList ? { ...message.properties, headers: { ...others, CC } } : message.properties;
  return { message: { ...message, routingKey, properties }, needs };
}

/** Also true of a queue with no dead-letter exchange in the configuration, since a policy can give it one. */
export function deadLettersWithMessageKey({ routing }: Plan, queue: QueueSettings): boolean {
  return queue.type !== 'stream' && routing.deadLetterRoute(queue)?.routingKey === undefined;
}

/** False where only the broker can tell, as with another service's exchange. */
export function reachesNoQueue(routing: RoutingGraph, address: Address): boolean {
  const hops = traceRoute(routing, address, { deadLetters: false });
  return !hops.some(({ kind, name }) => kind === 'queue' || routing.isExternal(name));
}

function deadLettersByItself({ routing }: Plan, queue: QueueSettings): boolean {
  return !!routing.deadLetterRoute(queue) && DEAD_LETTER_TRIGGERS.some((name) => queue[name] !== undefined);
}

function hasCode(error: unknown, code: RabbitError['code']): error is RabbitError {
  return error instanceof RabbitError && error.code === code;
}
