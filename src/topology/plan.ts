import type { BindingSettings, ExchangeSettings, QueueSettings, Settings } from '../config/settings.js';
import type { Address } from '../message/message.js';
import { controlTopology } from './control-topology.js';
import {
  type BindingDeclaration,
  checksOnly,
  durableQueue,
  NO_DELIVERY_LIMIT,
  type QueueDeclaration,
  type Target,
  type Topology,
} from './declaration.js';
import { DelayLadder, type LadderHooks } from './delay-ladder.js';
import {
  currentExchange,
  entryExchange,
  forwardingQueue,
  partitionLayout,
  type PartitionQueue,
  partitionRoutes,
} from './partitions.js';
import { RoutingGraph } from './routing-graph.js';
import { deadLettersToParking, queueArguments } from './queue-arguments.js';

/** Everything derived from the configuration, such as the topology to declare. It is compiled once and immutable. */
export interface Plan {
  readonly settings: Settings;
  /** The declarations to run at start-up and after each reconnect. */
  readonly topology: Topology;
  readonly ladder: DelayLadder;
  readonly routing: RoutingGraph;
  /** Exchanges and queues are looked up by their configuration key, not by their broker name. */
  readonly exchanges: ReadonlyMap<string, ExchangeSettings>;
  readonly queues: ReadonlyMap<string, QueuePlan>;
}

export interface QueuePlan extends QueueSettings {
  /** The declaration of the queue's parking queue. Empty for a `perInstance` queue, and with `parkIn: false`. */
  readonly parking: Topology;
  /** The declarations that recreate a deleted queue: its exchanges, the queue, its bindings and its parking queue. */
  readonly topology: Topology;
  /** The queues that hold a partitioned queue's messages. Empty for a plain queue. */
  readonly partitionQueues: readonly PartitionQueue[];
}

/** Compiles settings into a plan. `instanceId` is appended to the names of this app's `perInstance` queues. */
export function compilePlan(settings: Settings, instanceId: string, hooks?: LadderHooks): Plan {
  const exchanges = new Map(settings.exchanges.map((exchange) => [exchange.name, exchange]));
  const queues = settings.queues.map((queue) =>
    queue.perInstance ? { ...queue, name: `${queue.name}.${instanceId}` } : queue,
  );
  const routing = new RoutingGraph({ ...settings, queues });
  const ladder = new DelayLadder(settings.prefix, settings.declare, { ...settings.delays, routing, hooks });
  const listed = new Map(queues.map((queue) => [queue.name, queue]));
  const parkingTypes = parkingTypesOf(queues);

  const declareQueue = (queue: QueueSettings): Topology => {
    if (queue.partitions) return declarePartitioned(queue, queue.partitions);
    const { name, durable, exclusive, autoDelete } = queue;
    const args = queueArguments(queue, parkingTypes.has(name));
    const steps: Topology = [
      { kind: 'queue', name, durable, exclusive, autoDelete, arguments: args },
      ...queue.bindings.map((binding) => bind(binding, asQueue(queue))),
    ];
    // An exclusive queue is declared even under `declare: false`, since only its own connection can create it.
    return queue.declare || exclusive ? steps : checksOnly(steps);
  };

  const declareParking = ({ parkIn, perInstance }: QueueSettings): Topology => {
    if (perInstance || parkIn === undefined) return [];
    const own = listed.get(parkIn);
    if (own) return declareQueue(own);
    const steps = [parkingQueue(parkIn, parkingTypes.get(parkIn)!)];
    return settings.declare ? steps : checksOnly(steps);
  };

  const sourcesOf = ({ bindings }: QueueSettings | ExchangeSettings): ExchangeSettings[] =>
    bindings.flatMap((binding) => exchanges.get(binding.exchange) ?? []);

  const planQueue = (queue: QueueSettings): QueuePlan => {
    const sources = new Set(sourcesOf(queue));
    // Deleting a queue can delete its auto-delete exchanges, and theirs in turn, so those are redeclared too.
    for (const source of sources)
      if (source.autoDelete) for (const next of sourcesOf(source)) sources.add(next);
    const autoDeleted = [...sources].filter(({ autoDelete }) => autoDelete);
    const parking = declareParking(queue);
    const rebind = ladder.rebind([...delayTargets(autoDeleted), asQueue(queue)]);
    const topology = [
      ...[...sources].flatMap(declareExchange),
      ...autoDeleted.flatMap(bindExchange),
      ...declareQueue(queue),
      ...parking,
      ...rebind,
    ];
    const partitionQueues = partitionRoutes(queue).map(({ name, topology: route }) => {
      // `current` comes first, so that the broker refuses to recreate a partition after the number has changed.
      const steps = [currentExchange(queue.name, queue.partitions!), ...route];
      return { name, topology: [...(queue.declare ? steps : checksOnly(steps)), ...parking] };
    });
    return { ...queue, parking, topology, partitionQueues };
  };

  const brokerDeadLettersToParking = (queue: QueueSettings): boolean =>
    (queue.declare || !settings.declare) &&
    queue.parkIn !== undefined &&
    !listed.has(queue.parkIn) &&
    (deadLettersToParking(queue, parkingTypes.has(queue.name)) || deadLetterTargetIsParkingQueue(queue));

  return {
    settings,
    ladder,
    routing,
    exchanges: new Map(settings.exchanges.map((exchange) => [exchange.key, exchange])),
    queues: new Map(queues.map((queue) => [queue.key, planQueue(queue)])),
    topology: [
      ...controlTopology(settings),
      ...settings.exchanges.flatMap(declareExchange),
      ...settings.exchanges.flatMap(bindExchange),
      ...queues.filter(brokerDeadLettersToParking).flatMap(declareParking),
      ...queues.flatMap(declareQueue),
      ...ladder.rebind([...delayTargets(settings.exchanges), ...queues.map(asQueue)], { afterRestart: true }),
    ],
  };
}

/** Translates configuration keys to broker names. An unknown key is assumed to be a broker name already. */
export function resolveAddress(plan: Plan, exchange: string, routingKey: string): Address {
  if (exchange === '') return { exchange, routingKey: plan.queues.get(routingKey)?.name ?? routingKey };
  return { exchange: plan.exchanges.get(exchange)?.name ?? exchange, routingKey };
}

/** The declaration of a parking queue that has no entry of its own under `queues`. */
export function parkingQueue(name: string, type: 'classic' | 'quorum'): QueueDeclaration {
  return durableQueue(name, { 'x-queue-type': type, ...(type === 'quorum' && NO_DELIVERY_LIMIT) });
}

/** Each parking queue's type, by name: classic if only classic queues park in it, and otherwise quorum. */
export function parkingTypesOf(queues: readonly QueueSettings[]): Map<string, 'classic' | 'quorum'> {
  const types = new Map<string, 'classic' | 'quorum'>();
  for (const { parkIn, type, perInstance } of queues) {
    if (perInstance || parkIn === undefined || types.get(parkIn) === 'quorum') continue;
    types.set(parkIn, type === 'classic' ? 'classic' : 'quorum');
  }
  return types;
}

/** Each step leads only to objects that exist already, so that no message is routed before its partition is there. */
function declarePartitioned(queue: QueueSettings, partitions: number): Topology {
  const entry = entryExchange(queue.name);
  const steps = [
    ...partitionLayout(queue),
    currentExchange(queue.name, partitions),
    entry,
    forwardingQueue(queue.name),
    ...queue.bindings.map((binding) => bind(binding, { kind: 'exchange', name: entry.name })),
  ];
  return queue.declare ? steps : checksOnly(steps);
}

function deadLetterTargetIsParkingQueue({ deadLetter, parkIn }: QueueSettings): boolean {
  return typeof deadLetter === 'object' && deadLetter.exchange === '' && deadLetter.routingKey === parkIn;
}

function declareExchange(exchange: ExchangeSettings): Topology {
  const { name, type, durable, autoDelete, internal, alternateExchange } = exchange;
  const args = {
    ...(alternateExchange !== undefined && { 'alternate-exchange': alternateExchange }),
    ...exchange.arguments,
  };
  const steps: Topology = [{ kind: 'exchange', name, type, durable, autoDelete, internal, arguments: args }];
  return exchange.declare ? steps : checksOnly(steps);
}

function bindExchange(exchange: ExchangeSettings): Topology {
  return exchange.declare ? exchange.bindings.map((binding) => bind(binding, asExchange(exchange))) : [];
}

function bind(binding: BindingSettings, destination: Target): BindingDeclaration {
  const { exchange, routingKey, headers, match } = binding;
  const args = headers ? headerBindingArguments(headers, match) : {};
  return { kind: 'binding', source: exchange, destination, routingKey, arguments: args };
}

/** A headers binding's arguments. Plain `all` and `any` ignore `x-` headers, so those need the `-with-x` modes. */
function headerBindingArguments(headers: object, match: 'all' | 'any' = 'all'): Record<string, unknown> {
  const withX = Object.keys(headers).some((name) => name.startsWith('x-'));
  return { ...headers, 'x-match': withX ? `${match}-with-x` : match };
}

function delayTargets(exchanges: readonly ExchangeSettings[]): Target[] {
  return exchanges.filter(({ internal }) => !internal).map(asExchange);
}

function asQueue({ name }: QueueSettings): Target {
  return { kind: 'queue', name };
}

function asExchange({ name }: ExchangeSettings): Target {
  return { kind: 'exchange', name };
}
