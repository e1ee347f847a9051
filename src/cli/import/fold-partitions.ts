import type { Inventory } from '../../admin/vhost-inventory.js';
import type { QueueDeclaration } from '../../topology/declaration.js';
import {
  ownerOfPartitionObject,
  partitionNames,
  partitionsOfRouter,
  queueOfEntry,
} from '../../topology/partition-names.js';
import { isForwardingQueue } from '../../topology/partitions.js';

export interface FoldedInventory {
  readonly inventory: Inventory;
  /** The number of partitions of each partitioned queue, by name. */
  readonly partitions: ReadonlyMap<string, number>;
}

/** Replaces the objects of each partitioned queue by one queue, with its first partition's settings and its bindings. */
export function foldPartitions(inventory: Inventory): FoldedInventory {
  const partitions = new Map<string, number>();
  const fold = (queue: QueueDeclaration): QueueDeclaration => {
    if (!isForwardingQueue(queue)) return queue;
    const names = partitionNames(queue.name);
    const current = inventory.exchanges.find(({ name }) => name === names.current);
    const count = partitionsOfRouter(current?.arguments['alternate-exchange']);
    const first = count && inventory.queues.find(({ name }) => name === names.queue(0, count));
    if (!first) return queue;
    partitions.set(queue.name, count);
    return { ...first, name: queue.name };
  };
  const queues = inventory.queues.map(fold);
  const isKept = (name: string): boolean => !partitions.has(ownerOfPartitionObject(name) ?? '');
  const bindings = inventory.bindings
    .filter(({ source }) => isKept(source))
    .map((binding) => {
      const { name } = binding.destination;
      const queue = isKept(name) ? undefined : queueOfEntry(name);
      return queue ? { ...binding, destination: { kind: 'queue' as const, name: queue } } : binding;
    });
  const exchanges = inventory.exchanges.filter(({ name }) => isKept(name));
  return {
    inventory: { ...inventory, exchanges, bindings, queues: queues.filter(({ name }) => isKept(name)) },
    partitions,
  };
}
