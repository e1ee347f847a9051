import type { QueueSettings } from '../../config/settings.js';
import type { RoutingGraph } from '../../topology/routing-graph.js';
import { type Hop, traceRoute } from '../../topology/trace-route.js';

/** A queue's name, and the routing key that a message in that queue has. */
type QueuedMessage = Pick<Hop, 'name' | 'routingKey'>;

/** The queues that receive the messages that one queue dead-letters with one routing key. */
export interface DeadLetterDestination {
  readonly routingKey: string;
  readonly queues: readonly QueuedMessage[];
  /** Whether the route includes an exchange that another service owns, whose bindings may not all be configured. */
  readonly passesExternalExchange: boolean;
}

/** Returns a destination for each routing key that the queue's dead letters can have. A pattern counts as one key. */
export function deadLetterDestinations(routing: RoutingGraph, queue: QueueSettings): DeadLetterDestination[] {
  const fixed = routing.deadLetterRoute(queue)?.routingKey;
  const keys = fixed === undefined ? incomingRoutingKeys(queue) : [fixed];
  return keys.flatMap((routingKey) => destinationOf(routing, { name: queue.name, routingKey }) ?? []);
}

/** Finds the cycles in which dead-lettering returns a message to an earlier queue. Each is a list of queue names. */
export function deadLetterCycles(routing: RoutingGraph): string[][] {
  const cycles = new Map<string, string[]>();
  const finished = new Set<string>();
  const depths = new Map<string, number>();
  // The search is not recursive, because a long chain of queues could overflow the call stack.
  const path: { id: string; name: string; nextQueues: QueuedMessage[] }[] = [];

  const enter = (queued: QueuedMessage): void => {
    const id = JSON.stringify([queued.name, queued.routingKey]);
    const depth = depths.get(id);
    if (depth !== undefined) {
      const names = path.slice(depth).map(({ name }) => name);
      cycles.set(JSON.stringify(names.toSorted()), names);
    } else if (!finished.has(id)) {
      depths.set(id, path.length);
      path.push({ id, name: queued.name, nextQueues: [...(destinationOf(routing, queued)?.queues ?? [])] });
    }
  };

  for (const queue of routing.queues.values()) {
    for (const routingKey of incomingRoutingKeys(queue)) {
      enter({ name: queue.name, routingKey });
      for (let top = path.at(-1); top; top = path.at(-1)) {
        const next = top.nextQueues.pop();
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

function destinationOf(routing: RoutingGraph, queued: QueuedMessage): DeadLetterDestination | undefined {
  const queue = routing.queues.get(queued.name);
  const route = queue && routing.deadLetterRoute(queue);
  if (!route) return undefined;
  const { exchange, routingKey = queued.routingKey } = route;
  const hops = traceRoute(routing, { exchange, routingKey }, { deadLetters: false });
  return {
    routingKey,
    queues: hops.filter(({ kind }) => kind === 'queue'),
    passesExternalExchange: hops.some(
      ({ kind, name }) => kind === 'exchange' && name !== '' && routing.isExternal(name),
    ),
  };
}

/** A queue without bindings receives messages through the default exchange, with its name as the routing key. */
function incomingRoutingKeys({ name, bindings }: QueueSettings): string[] {
  return bindings.length === 0 ? [name] : [...new Set(bindings.map(({ routingKey }) => routingKey))];
}
