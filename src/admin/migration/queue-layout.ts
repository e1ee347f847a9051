import type { Arguments } from '../../config/settings.js';
import { durableQueue, type QueueDeclaration, type Topology } from '../../topology/declaration.js';
import { brokerQueuesOf, partitionNames } from '../../topology/partition-names.js';
import {
  currentExchange,
  entryExchange,
  forwardingQueue,
  partitionLayout,
  withPartitions,
} from '../../topology/partitions.js';
import { parkingQueue, parkingTypesOf, type Plan } from '../../topology/plan.js';
import { queueArguments } from '../../topology/queue-arguments.js';
import type { BrokerProbe, Difference } from '../../transport/maintenance.js';
import { hasCode } from '../../util/errors.js';

export const PARTITION_COUNTS: readonly number[] = [1, 2, 4, 8, 16, 32, 64];

/** The broker objects that make up one configured queue. */
export interface QueueLayout {
  readonly partitions: number | undefined;
  /** The queues that hold its messages: the partitions, or else the queue itself. */
  readonly queues: readonly QueueDeclaration[];
  /** The exchanges and bindings that distribute messages over this number of partitions. */
  readonly router: Topology;
  /** What leads to the router: the `current` and entry exchanges, and the forwarding queue. */
  readonly entry: Topology;
}

/** A configured queue as it is on the broker. */
export interface ExistingQueue {
  readonly partitions: number | undefined;
  /** How it differs from the configuration, the number of partitions included. */
  readonly differences: readonly Difference[];
  /** Its arguments, as far as AMQP shows them. */
  readonly arguments: Arguments;
}

/** The layout of a configured queue or a parking queue, if it had this number of partitions. */
export function layoutOf(plan: Plan, name: string, partitions: number | undefined): QueueLayout {
  const configured = plan.routing.queues.get(name);
  const plain = { partitions: undefined, router: [], entry: [] };
  if (!configured)
    return { ...plain, queues: [parkingQueue(name, parkingTypesOf(plan.settings.queues).get(name)!)] };
  // Where the file asks for partitions, a plain queue needs a single active consumer to keep the same order.
  const queue = {
    ...withPartitions(configured, partitions),
    ...(configured.partitions && { singleActiveConsumer: true }),
  };
  if (partitions === undefined) {
    const declaration = durableQueue(name, queueArguments(queue, plan.routing.isParkingQueue(name)));
    return { ...plain, queues: [{ ...declaration, durable: queue.durable, autoDelete: queue.autoDelete }] };
  }
  const steps = partitionLayout(queue);
  return {
    partitions,
    queues: steps.filter((step) => step.kind === 'queue'),
    router: steps.filter((step) => step.kind !== 'queue'),
    entry: [currentExchange(name, partitions), entryExchange(name), forwardingQueue(name)],
  };
}

/**
 * Compares a queue with the configuration, or resolves to undefined if it does not exist. Of a partitioned queue it
 * compares the first partition, or all of them, or with `none` only their number.
 */
export async function findExistingQueue(
  broker: BrokerProbe,
  plan: Plan,
  name: string,
  compare: 'none' | 'first' | 'all',
): Promise<ExistingQueue | undefined> {
  if (!(await broker.exists({ kind: 'queue', name }))) return undefined;
  const configured = plan.routing.queues.get(name);
  const partitions = configured && (await findPartitions(broker, name, configured.partitions));
  const { queues } = layoutOf(plan, name, partitions);
  let found: Difference[] = [];
  for (const queue of compare === 'none' ? [] : queues) {
    if (partitions !== undefined && !(await broker.exists(queue))) continue;
    found = await broker.differences(queue);
    if (found.length > 0 || compare === 'first') break;
  }
  const count = { setting: 'partitions', wanted: configured?.partitions, found: partitions };
  return {
    partitions,
    differences: count.wanted === count.found ? found : [count, ...found],
    arguments: {
      ...queues[0]!.arguments,
      ...Object.fromEntries(found.map((each) => [each.setting, each.found])),
    },
  };
}

export async function existingQueuesOf(
  broker: BrokerProbe,
  name: string,
  partitions: number | undefined,
): Promise<string[]> {
  const found = [];
  for (const queue of brokerQueuesOf({ name, partitions }))
    if (await broker.exists({ kind: 'queue', name: queue })) found.push(queue);
  return found;
}

/** An app that failed to start may have left exchanges for partitions behind, so the forwarding queue decides. */
async function findPartitions(
  broker: BrokerProbe,
  name: string,
  likely: number | undefined,
): Promise<number | undefined> {
  const names = partitionNames(name);
  const hasExchange = (exchange: string): Promise<boolean> =>
    broker.exists({ kind: 'exchange', name: exchange });
  if (!(await hasExchange(names.entry))) return undefined;
  const counts = new Set([likely ?? 8, ...PARTITION_COUNTS]);
  try {
    if ((await broker.differences(forwardingQueue(name))).length > 0) return undefined;
    if (await hasExchange(names.current)) {
      for (const count of counts)
        if ((await broker.differences(currentExchange(name, count))).length === 0) return count;
    }
  } catch (error) {
    if (!hasCode(error, 'ACCESS_REFUSED')) throw error;
  }
  // Without the configure permission, or after a migration that died as it replaced `current`, the routers tell.
  for (const count of counts) if (await hasExchange(names.router(count))) return count;
  return likely ?? 1;
}
