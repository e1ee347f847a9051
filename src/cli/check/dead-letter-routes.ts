import type { QueueSettings } from '../../config/settings.js';
import type { RoutingGraph } from '../../topology/routing-graph.js';
import { type Hop, traceRoute } from '../../topology/trace-route.js';

/** A message in a queue, with the routing key that it has there. */
type QueuedMessage = Pick<Hop, 'name' | 'routingKey'>;

/** What becomes of the messages that a queue dead-letters with one routing key. */
export interface DeadLetterDestination {
  readonly routingKey: string;
  readonly queues: readonly QueuedMessage[];
  /** Whether they pass an exchange whose bindings the configuration need not list. */
  readonly passesExternalExchange: boolean;
}

/** One fate for each key that the queue's messages can have. A pattern stands for the keys that it matches. */
export function deadLetterDestinations(links: RoutingGraph, queue: QueueSettings): DeadLetterDestination[] {
  const fixed = links.deadLetterRoute(queue)?.routingKey;
  const keys = fixed === undefined ? incomingRoutingKeys(queue) : [fixed];
  return keys.flatMap((routingKey) => destinationOf(links, { name: queue.name, routingKey }) ?? []);
}

/** Each circle in which dead-lettering can bring a message back, as the names of its queues. */
export function deadLetterCycles(links: RoutingGraph): string[][] {
  const cycles = new Map<string, string[]>();
  const finished = new Set<string>();
  const depths = new Map<string, number>();
  // An explicit stack, since a chain of queues can be longer than the call stack.
  const path: { id: string; name: string; onward: QueuedMessage[] }[] = [];

  const enter = (stay: QueuedMessage): void => {
    const id = JSON.stringify([stay.name, stay.routingKey]);
    const depth = depths.get(id);
    if (depth !== undefined) {
      const names = path.slice(depth).map(({ name }) => name);
      cycles.set(JSON.stringify(names.toSorted()), names);
    } else if (!finished.has(id)) {
      depths.set(id, path.length);
      path.push({ id, name: stay.name, onward: [...(destinationOf(links, stay)?.queues ?? [])] });
    }
  };

  for (const queue of links.queues.values()) {
    for (const routingKey of incomingRoutingKeys(queue)) {
      enter({ name: queue.name, routingKey });
      for (let top = path.at(-1); top; top = path.at(-1)) {
        const next = top.onward.pop();
        if (next) {
          enter(next);
        } else {
          path.pop();
          depths.delete(top.id);
          finished.add(top.id);
        }
      }
    }
  }
  return [...cycles.values()];
}

function destinationOf(links: RoutingGraph, stay: QueuedMessage): DeadLetterDestination | undefined {
  const queue = links.queues.get(stay.name);
  const route = queue && links.deadLetterRoute(queue);
  if (!route) return undefined;
  const { exchange, routingKey = stay.routingKey } = route;
  const hops = traceRoute(links, { exchange, routingKey }, { deadLetters: false });
  return {
    routingKey,
    queues: hops.filter(({ kind }) => kind === 'queue'),
    passesExternalExchange: hops.some(
      ({ kind, name }) => kind === 'exchange' && name !== '' && links.isExternal(name),
    ),
  };
}

/** A queue without bindings is sent to by its name. */
function incomingRoutingKeys({ name, bindings }: QueueSettings): string[] {
  return bindings.length === 0 ? [name] : [...new Set(bindings.map(({ routingKey }) => routingKey))];
}
