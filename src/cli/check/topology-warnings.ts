import type { ExchangeSettings, QueueSettings } from '../../config/settings.js';
import { describeAddress, quote } from '../../message/message.js';
import type { RoutingGraph } from '../../topology/routing-graph.js';
import { wordsOf } from '../../topology/topic-pattern.js';
import {
  deadLetterCycles,
  type DeadLetterDestination,
  deadLetterDestinations,
} from './dead-letter-routes.js';

export interface Warning {
  readonly code:
    | 'dead-letter-unroutable'
    | 'dead-letter-cycle'
    | 'dead-letter-not-parked'
    | 'exchange-unbound'
    | 'literal-wildcard'
    | 'removed-feature'
    | 'schedule-unroutable';
  /** The configuration entry that the warning is about, such as `queues.orders`. */
  readonly path: string;
  readonly message: string;
}

type WarningEntry = [code: Warning['code'], message: string];

const MAX_HASH_WILDCARDS = 2;

/** Finds parts of a valid configuration that are probably mistakes, without connecting to the broker. */
export function findWarnings(routing: RoutingGraph): Warning[] {
  const about = (path: string, warnings: WarningEntry[]): Warning[] =>
    warnings.map(([code, message]) => ({ code, path, message }));
  return [
    ...[...routing.exchanges.values()].flatMap((exchange) =>
      about(`exchanges.${exchange.key}`, [
        ...exchangeWarnings(routing, exchange),
        ...literalWildcards(routing, exchange),
        ...refusedBindings(routing, exchange),
      ]),
    ),
    ...[...routing.queues.values()].flatMap((queue) =>
      about(`queues.${queue.key}`, [
        ...literalWildcards(routing, queue),
        ...refusedBindings(routing, queue),
        ...deadLetterWarnings(routing, queue),
        ...removedFeatures(queue),
      ]),
    ),
    ...deadLetterCycles(routing).flatMap((names) =>
      about(`queues.${routing.queues.get(names[0]!)?.key}`, [cycleWarning(names)]),
    ),
  ];
}

function exchangeWarnings(
  routing: RoutingGraph,
  { name, type, alternateExchange }: ExchangeSettings,
): WarningEntry[] {
  const warnings: WarningEntry[] = [];
  if (
    routing.bindingsFrom(name).length === 0 &&
    alternateExchange === undefined &&
    !routing.isExternal(name)
  ) {
    warnings.push([
      'exchange-unbound',
      'nothing in this file is bound to it, so publishing fails as UNROUTABLE until another service binds a queue',
    ]);
  }
  if (type === 'x-delayed-message') {
    warnings.push([
      'removed-feature',
      'its plugin does not run on RabbitMQ 4.3; use a plain exchange, and publish with delay',
    ]);
  }
  return warnings;
}

function literalWildcards(
  routing: RoutingGraph,
  { bindings }: ExchangeSettings | QueueSettings,
): WarningEntry[] {
  return bindings.flatMap(({ exchange, routingKey }): WarningEntry[] => {
    const type = routing.typeOf(exchange);
    const literal = `the routing key ${quote(routingKey)} matches only itself`;
    if (type === 'direct' && /[*#]/.test(routingKey))
      return [
        ['literal-wildcard', `${literal}: a direct exchange has no wildcards; make it a topic exchange`],
      ];
    if (type !== 'topic' || !wordsOf(routingKey).some((word) => word.length > 1 && /[*#]/.test(word)))
      return [];
    const suggestion = routingKey.replace(/(?<=[^.])(?=[*#])|(?<=[*#])(?=[^.])/g, '.');
    return [['literal-wildcard', `${literal}: a wildcard must be a whole word, as in ${quote(suggestion)}`]];
  });
}

function refusedBindings(
  routing: RoutingGraph,
  { bindings }: ExchangeSettings | QueueSettings,
): WarningEntry[] {
  return bindings.flatMap(({ exchange, routingKey }): WarningEntry[] => {
    const hashes = wordsOf(routingKey).filter((word) => word === '#').length;
    if (routing.typeOf(exchange) !== 'topic' || hashes <= MAX_HASH_WILDCARDS) return [];
    const message =
      `RabbitMQ 4.3.5 refuses the binding key ${quote(routingKey)}, which has ${hashes} "#" wildcards; ` +
      `use at most ${MAX_HASH_WILDCARDS}`;
    return [['removed-feature', message]];
  });
}

function deadLetterWarnings(routing: RoutingGraph, queue: QueueSettings): WarningEntry[] {
  const route = routing.deadLetterRoute(queue);
  if (!route) return [];
  const destinations = deadLetterDestinations(routing, queue).filter(
    ({ passesExternalExchange }) => !passesExternalExchange,
  );
  const lost = destinations.find((destination) => isUnroutable(routing, route.exchange, destination));
  if (lost) {
    const address = describeAddress({ exchange: route.exchange, routingKey: lost.routingKey });
    return [
      [
        'dead-letter-unroutable',
        `it dead-letters to ${address}, which routes to no queue in this file; bind one`,
      ],
    ];
  }
  if (queue.parkIn === undefined) return [];
  // A queue with a TTL usually dead-letters on purpose, to implement a fixed delay, so it gets no warning.
  if (queue.messageTtl !== undefined || queue.perInstance || routing.isParkingQueue(queue.name)) return [];
  const elsewhere = destinations.find(
    ({ queues }) => queues.length > 0 && queues.every(({ name }) => name !== queue.parkIn),
  );
  if (!elsewhere) return [];
  const message =
    `the broker dead-letters to ${quote(elsewhere.queues[0]!.name)}, but failures are parked in ` +
    `${quote(queue.parkIn)}; set parkIn to have both in one queue`;
  return [['dead-letter-not-parked', message]];
}

/** If the routing key is unknown or a pattern, any binding of the exchange might match, so it is not reported. */
function isUnroutable(
  routing: RoutingGraph,
  exchange: string,
  { routingKey, queues }: DeadLetterDestination,
): boolean {
  const isUnknownKey = routingKey === '' || /[*#]/.test(routingKey);
  return queues.length === 0 && !(isUnknownKey && routing.bindingsFrom(exchange).length > 0);
}

function cycleWarning(names: readonly string[]): WarningEntry {
  const path = [...names, names[0]!].map(quote).join(' -> ');
  return [
    'dead-letter-cycle',
    `dead letters form a cycle, ${path}: a rejected message loops forever, and any other message ` +
      'is dropped or stuck; use retry instead',
  ];
}

function removedFeatures({ durable, exclusive, arguments: args }: QueueSettings): WarningEntry[] {
  return [
    !durable && !exclusive && 'a queue that is neither durable nor exclusive; make it durable, with expires',
    'x-queue-mode' in args && 'the argument x-queue-mode; remove it',
    'x-queue-master-locator' in args && 'x-queue-master-locator; use x-queue-leader-locator',
    String(args['x-queue-version']) === '1' && 'x-queue-version: 1; remove it',
  ].flatMap((feature): WarningEntry[] =>
    feature ? [['removed-feature', `RabbitMQ 4.3 refuses ${feature}`]] : [],
  );
}
