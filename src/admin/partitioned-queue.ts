import { brokerQueuesOf } from '../topology/partition-names.js';
import type { RoutingGraph } from '../topology/routing-graph.js';
import type { QueueCounts } from '../transport/transport.js';
import type { AdminClient } from './admin-client.js';

/** Counts the ready messages of all of a queue's partitions. `consumers` is the count of the one that has the fewest. */
export async function inspectWhole(
  client: AdminClient,
  routing: RoutingGraph,
  name: string,
): Promise<QueueCounts> {
  const counts = await Promise.all(partsOf(routing, name).map((part) => client.inspect(part)));
  return {
    messages: counts.reduce((sum, { messages }) => sum + messages, 0),
    consumers: Math.min(...counts.map(({ consumers }) => consumers)),
  };
}

export async function purgeWhole(client: AdminClient, routing: RoutingGraph, name: string): Promise<number> {
  let purged = 0;
  for (const part of partsOf(routing, name)) purged += await client.purge(part);
  return purged;
}

function partsOf(routing: RoutingGraph, name: string): string[] {
  return brokerQueuesOf(routing.queues.get(name) ?? { name });
}
