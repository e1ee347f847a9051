import type { Target } from './declaration.js';
import type { Binding, RoutingGraph } from './routing-graph.js';
import { matchesTopic, wordsOf } from './topic-pattern.js';

export interface TracedMessage {
  readonly exchange: string;
  readonly routingKey: string;
  /** Compared as text. Left out, they are unknown, and every binding by headers may match. */
  readonly headers?: ReadonlyMap<string, string>;
}

export type HopCause =
  | { readonly by: 'publish' | 'alternate' | 'dead-letter' | 'name' }
  /** `certain` is false where only the broker can tell, as with a plugin's exchange. */
  | { readonly by: 'binding'; readonly binding: Binding; readonly certain: boolean };

/** A place that a message gets to, and all that follows from there. */
export interface Hop extends Target {
  readonly cause: HopCause;
  readonly routingKey: string;
  /** It was here before with this key, and what follows is listed there. */
  readonly repeated: boolean;
  readonly next: Hop[];
}

/**
 * Follows a message through bindings and alternate exchanges, and on from each queue that can dead-letter it.
 * The first hop is the exchange that it was published to, and holds the tree; the list is in order of distance.
 */
export function traceRoute(
  routing: RoutingGraph,
  message: TracedMessage,
  { deadLetters = true }: { deadLetters?: boolean } = {},
): [Hop, ...Hop[]] {
  const seen = new Set<string>();
  const reach = ({ kind, name }: Target, routingKey: string, cause: HopCause): Hop => {
    const place = JSON.stringify([kind, name, routingKey]);
    const repeated = seen.has(place);
    seen.add(place);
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

/** Whether a binding takes a message. Where the headers are unknown, it may. */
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
  // Another service's exchange need not state its type, and a binding without a key suggests a fanout.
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
