import { readPartitionKey } from '../message/partition-key.js';
import type { ConsumerState } from './consumer-state.js';
import { describeMessage } from './delivery/message-identity.js';

/**
 * Explains why one partition delivers nothing although the others may go on: its prefetch is full of messages that are
 * stuck, and of those that wait for their keys. Returns undefined if there is no such partition.
 */
export function findBlockedPartition(state: ConsumerState, prefetch: number): string | undefined {
  const { queue, flow, overdue, republisher, inPlaceRetries } = state;
  if (!queue.partitions) return undefined;
  const stuck = [
    ...overdue.waiters.map(({ description, ...waiter }) => ({
      ...waiter,
      cause: `wait for the key of a handler that ignores its timeout: ${description}. Restart the app`,
    })),
    ...Array.from(republisher.held, ({ delivery, stopSignal }) => ({
      orderKey: readPartitionKey(delivery.properties.headers),
      stopSignal,
      cause: `wait for the broker to accept the copy of a failed message: ${republisher.lastError}`,
    })),
    ...Array.from(inPlaceRetries.requeueLoops, ({ incoming, orderKey }) => ({
      orderKey,
      stopSignal: incoming.stopSignal,
      cause: `wait for a handler that keeps requeueing ${describeMessage(incoming)}. Use ctx.retry(), which limits the attempts`,
    })),
  ];
  // Each partition's subscription has its own stop signal.
  const counts = new Map<AbortSignal, number>();
  for (const { orderKey, stopSignal, cause } of stuck) {
    const count = (counts.get(stopSignal) ?? 0) + 1 + flow.locks.waitingFor(orderKey);
    if (count >= prefetch && !stopSignal.aborted)
      return `the prefetch of a partition is full of messages that ${cause}`;
    counts.set(stopSignal, count);
  }
  return undefined;
}
