import type { QueueSettings } from '../config/settings.js';
import type { OutgoingMessage } from '../message/message.js';
import { PARTITION_RADIX, PartitionHeader } from '../message/partition-key.js';
import {
  AT_LEAST_ONCE,
  type BindingDeclaration,
  type Declaration,
  durableQueue,
  type ExchangeDeclaration,
  type QueueDeclaration,
  type Target,
  type Topology,
} from './declaration.js';
import { brokerQueuesOf, partitionNames, queueOfEntry } from './partition-names.js';
import { queueArguments } from './queue-arguments.js';

// A message passes the entry exchange, `current` and the router on its way to a partition. The first two hops are
// alternate exchanges and not bindings. So an app that declares another number of partitions cannot add a second route:
// the broker refuses its `current`. And a migration can redirect all messages at once, by one binding from the entry.

/** One partition's queue, and the declarations that recreate it after it was deleted. */
export interface PartitionQueue {
  readonly name: string;
  readonly topology: Topology;
}

const DIGITS = Array.from({ length: PARTITION_RADIX }, (_, digit) => digit);

export function entryExchange(queue: string): ExchangeDeclaration {
  const { entry, current } = partitionNames(queue);
  return exchange(entry, 'fanout', current);
}

export function currentExchange(queue: string, partitions: number): ExchangeDeclaration {
  const names = partitionNames(queue);
  return exchange(names.current, 'fanout', names.router(partitions));
}

/** The queue that has the configured name. It passes on at once what is sent to that name, as by the delay ladder. */
export function forwardingQueue(queue: string): QueueDeclaration {
  return durableQueue(queue, {
    'x-queue-type': 'quorum',
    'x-message-ttl': 0,
    'x-dead-letter-exchange': partitionNames(queue).entry,
    ...AT_LEAST_ONCE,
  });
}

export function isForwardingQueue({
  name,
  arguments: args,
}: Pick<QueueDeclaration, 'name' | 'arguments'>): boolean {
  return args['x-dead-letter-exchange'] === partitionNames(name).entry;
}

/** Everything that is named after the number of partitions: the router, the partitions, and the bindings between. */
export function partitionLayout(queue: QueueSettings): Topology {
  return distinct(partitionRoutes(queue).flatMap(({ topology }) => topology));
}

/** Each partition with its part of the layout. A partition's part is complete without the others. */
export function partitionRoutes(queue: QueueSettings): PartitionQueue[] {
  const { partitions } = queue;
  if (partitions === undefined) return [];
  const router = partitionNames(queue.name).router(partitions);
  const first = exchange(`${router}.first`, 'fanout');
  const byLowDigit = exchange(router, 'headers', first.name);
  const args = queueArguments(queue, false);

  return brokerQueuesOf(queue).map((name, index) => {
    const partition = durableQueue(name, args);
    const fallback = index === 0 ? [first, bind(first, partition, {})] : [];
    if (partitions <= PARTITION_RADIX) {
      const digits = DIGITS.filter((low) => low % partitions === index);
      const bindings = digits.map((low) => bindDigit(byLowDigit, partition, PartitionHeader.low, low));
      return { name, topology: [partition, ...fallback, byLowDigit, ...bindings] };
    }
    const low = index % PARTITION_RADIX;
    const byHighDigit = exchange(`${router}.${low}`, 'headers', first.name);
    const digits = DIGITS.filter((high) => (high * PARTITION_RADIX + low) % partitions === index);
    const bindings = [
      ...digits.map((high) => bindDigit(byHighDigit, partition, PartitionHeader.high, high)),
      bindDigit(byLowDigit, byHighDigit, PartitionHeader.low, low),
    ];
    return { name, topology: [partition, ...fallback, byLowDigit, byHighDigit, ...bindings] };
  });
}

/** The same queue with another number of partitions, or as a plain queue. */
export function withPartitions(queue: QueueSettings, partitions: number | undefined): QueueSettings {
  if (partitions !== undefined) return { ...queue, partitions, type: 'quorum', singleActiveConsumer: true };
  const { partitions: before, singleActiveConsumer: _, ...plain } = queue;
  return before === undefined ? queue : plain;
}

/** Addresses a message to a partitioned queue directly, so that the broker's confirm comes from its partition. */
export function toPartitionEntry(message: OutgoingMessage, queue: string): OutgoingMessage {
  return { ...message, exchange: partitionNames(queue).entry };
}

/** The configured queue that a binding feeds, either directly or through its entry exchange. */
export function queueFedBy(step: Declaration): string | undefined {
  if (step.kind !== 'binding') return undefined;
  const { kind, name } = step.destination;
  return kind === 'queue' ? name : queueOfEntry(name);
}

function exchange(name: string, type: string, alternate?: string): ExchangeDeclaration {
  const args = alternate === undefined ? {} : { 'alternate-exchange': alternate };
  return { kind: 'exchange', name, type, durable: true, autoDelete: false, internal: false, arguments: args };
}

function bindDigit(source: Target, destination: Target, header: string, digit: number): BindingDeclaration {
  return bind(source, destination, { 'x-match': 'all-with-x', [header]: String(digit) });
}

function bind(
  source: Target,
  { kind, name }: Target,
  args: BindingDeclaration['arguments'],
): BindingDeclaration {
  return {
    kind: 'binding',
    source: source.name,
    destination: { kind, name },
    routingKey: '',
    arguments: args,
  };
}

function distinct(topology: Topology): Topology {
  return [...new Map(topology.map((step) => [JSON.stringify(step), step])).values()];
}
