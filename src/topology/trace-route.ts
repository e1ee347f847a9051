import type { Target } from './declaration.js';
import type { Binding, RoutingGraph } from './routing-graph.js';
import { matchesTopic, wordsOf } from './topic-pattern.js';

export interface TracedMessage {
  readonly exchange: string;
  readonly routingKey: string;
  /** The message's headers as strings. If omitted, every headers binding counts as a possible match. */
  readonly headers?: ReadonlyMap<string, string>;
}

export type HopCause =
  | { readonly by: 'publish' | 'alternate' | 'dead-letter' | 'name' }
  /** `certain` is false if only the broker can tell whether the binding matches, as with a plugin's exchange type. */
  | { readonly by: 'binding'; readonly binding: Binding; readonly certain: boolean };

/** An exchange or queue that a traced message reaches, and the hops that follow from it. */
export interface Hop extends Target {
  readonly cause: HopCause;
  readonly routingKey: string;
  /** True if the message already reached this object with this routing key. Only that earlier hop lists `next`. */
  readonly repeated: boolean;
  readonly next: Hop[];
}

/**
 * Works out where a message would go through bindings, alternate exchanges and dead-letter routes. Returns all hops in
 * breadth-first order. The first is the exchange that it was published to, and is the root of the tree.
 */
export function traceRoute(
  routing: RoutingGraph,
  message: TracedMessage,
  { deadLetters = true }: { deadLetters?: boolean } = {},
): [Hop, ...Hop[]] {
  const seen = new Set<string>();
  const reach = ({ kind, name }: Target, routingKey: string, cause: HopCause): Hop => {
    const hopId = JSON.stringify([kind, name, routingKey]);
    const repeated = seen.has(hopId);
    seen.add(hopId);
    return { kind, name, routingKey, cause, repeated, next: [] };
  };

  const leaveExchange = ({ name, routingKey }: Hop): Hop[] => {
    if (name === '') {
      const queue: Target = { kind: 'queue', name: routingKey };
      return routing.hasQueue(routingKey) ? [reach(queue, routingKey, { by: 'name' })] : [];
    }
    const results = routing.candidateBindings(name, routingKey).map((binding) => ({
      binding,
      match: matchBinding(routing, binding, routingKey, message.headers),
    }));
    const hops = results
      .filter(({ match }) => match !== 'no')
      .map(({ binding, match }) =>
        reach(binding.destination, routingKey, { by: 'binding', binding, certain: match === 'yes' }),
      );
    const alternate = routing.exchanges.get(name)?.alternateExchange;
    if (alternate === undefined || results.some(({ match }) => match === 'yes')) return hops;
    return [...hops, reach({ kind: 'exchange', name: alternate }, routingKey, { by: 'alternate' })];
  };

  const leaveQueue = ({ name, routingKey }: Hop): Hop[] => {
    const queue = routing.queues.get(name);
    const route = deadLetters && queue && routing.deadLetterRoute(queue);
    if (!route) return [];
    const exchange: Target = { kind: 'exchange', name: route.exchange };
    return [reach(exchange, route.routingKey ?? routingKey, { by: 'dead-letter' })];
  };

  const hops: [Hop, ...Hop[]] = [
    reach({ kind: 'exchange', name: message.exchange }, message.routingKey, { by: 'publish' }),
  ];
  for (const hop of hops) {
    if (hop.repeated) continue;
    for (const next of hop.kind === 'exchange' ? leaveExchange(hop) : leaveQueue(hop)) {
      hop.next.push(next);
      hops.push(next);
    }
  }
  return hops;
}

type Match = 'yes' | 'no' | 'maybe';

/** Whether a binding matches a message. The answer is `maybe` if the configuration alone cannot tell. */
function matchBinding(
  routing: RoutingGraph,
  binding: Binding,
  routingKey: string,
  headers: TracedMessage['headers'],
): Match {
  const type = routing.typeOf(binding.exchange);
  if (type === 'fanout') return 'yes';
  if (type?.startsWith('x-')) return 'maybe';
  if (binding.headers) return headers ? toMatch(matchesHeaders(binding, headers)) : 'maybe';
  // Another service's exchange may have no configured type, and a binding without a key suggests that it is a fanout.
  if (binding.routingKey === '' && routing.isExternal(binding.exchange)) return 'maybe';
  if (type === 'direct') return toMatch(binding.routingKey === routingKey);
  return toMatch(matchesTopic(wordsOf(binding.routingKey), wordsOf(routingKey)));
}

function matchesHeaders({ headers = {}, match }: Binding, given: ReadonlyMap<string, string>): boolean {
  const holds = ([name, wanted]: [string, unknown]): boolean =>
    wanted === null ? given.has(name) : given.get(name) === headerText(wanted);
  const wanted = Object.entries(headers);
  return match === 'any' ? wanted.some(holds) : wanted.every(holds);
}

export function headerText(value: unknown): string {
  return typeof value === 'string' ? value : JSON.stringify(value);
}

function toMatch(matches: boolean): Match {
  return matches ? 'yes' : 'no';
}
