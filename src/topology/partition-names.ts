import type { QueueSettings } from '../config/settings.js';

const ENTRY_SUFFIX = '.warren-partitions';
const PARTITION_QUEUE = /\.warren-partition\.\d+-of-\d+$/;
const PARTITION_EXCHANGE = /\.warren-partitions(\.current|\.\d+(\.first|\.\d)?)?$/;

/** The broker names of a partitioned queue's exchanges and queues. A stored format: see `docs/partitions.md`. */
export interface PartitionNames {
  /** The exchange that receives all of the queue's messages, whatever the number of partitions. */
  readonly entry: string;
  /** The exchange that records the number of partitions: its alternate exchange is that number's router. */
  readonly current: string;
  /** The headers exchange that distributes messages over this many partitions. */
  router(partitions: number): string;
  queue(index: number, partitions: number): string;
}

export function partitionNames(queue: string): PartitionNames {
  const entry = queue + ENTRY_SUFFIX;
  return {
    entry,
    current: `${entry}.current`,
    router: (partitions) => `${entry}.${partitions}`,
    queue: (index, partitions) => `${queue}.warren-partition.${index}-of-${partitions}`,
  };
}

/** The broker queues that hold a configured queue's messages: its partitions, or else the queue itself. */
export function brokerQueuesOf({ name, partitions }: Pick<QueueSettings, 'name' | 'partitions'>): string[] {
  if (partitions === undefined) return [name];
  return Array.from({ length: partitions }, (_, index) => partitionNames(name).queue(index, partitions));
}

/** The name of the queue that a partition belongs to. Any other name is returned as it is. */
export function queueOfPartition(name: string): string {
  return name.replace(PARTITION_QUEUE, '');
}

/** The name of the queue whose entry exchange this is, or undefined for any other exchange. */
export function queueOfEntry(exchange: string): string | undefined {
  return exchange.endsWith(ENTRY_SUFFIX) ? exchange.slice(0, -ENTRY_SUFFIX.length) : undefined;
}

/** The number of partitions that a router's name stands for, or undefined for any other value. */
export function partitionsOfRouter(exchange: unknown): number | undefined {
  const [, count] = (typeof exchange === 'string' && /\.warren-partitions\.(\d+)$/.exec(exchange)) || [];
  return count === undefined ? undefined : Number(count);
}

/** The name of the queue that a partition or one of its exchanges belongs to, or undefined for any other name. */
export function ownerOfPartitionObject(name: string): string | undefined {
  const suffix = PARTITION_QUEUE.exec(name) ?? PARTITION_EXCHANGE.exec(name);
  return suffix ? name.slice(0, suffix.index) : undefined;
}

export function isPartitionObject(name: string): boolean {
  return ownerOfPartitionObject(name) !== undefined;
}
