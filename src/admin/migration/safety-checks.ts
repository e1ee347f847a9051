import { ignore } from '../../util/async.js';
import type { ExchangeDeclaration, Topology } from '../../topology/declaration.js';
import { migrationNames } from '../../topology/migration-names.js';
import type { Maintenance } from '../../transport/maintenance.js';
import type { Delivery } from '../../transport/transport.js';
import type { AdminClient } from '../admin-client.js';
import { CopyingReader } from '../readers/copying-reader.js';
import { InPlaceReader } from '../readers/in-place-reader.js';
import { QueueRotation } from '../readers/queue-rotation.js';
import { sizeInQueue, type QueueRoute } from '../readers/exact-copy.js';

/** A migration publishes through its own exchange for each queue, so it needs no permission on the default exchange. */
export function queueRouteTopology({ queue, exchange }: QueueRoute): Topology {
  const destination = { kind: 'queue', name: queue } as const;
  return [
    fanoutExchange(exchange),
    { kind: 'binding', source: exchange, destination, routingKey: '', arguments: {} },
  ];
}

/** Run before consuming: a message that cannot be republished is requeued, which counts toward a delivery limit. */
export async function assertCanMoveMessages(
  client: AdminClient,
  maintenance: Maintenance,
  queue: string,
): Promise<void> {
  const { trial } = migrationNames(queue);
  await client.declare([fanoutExchange(trial)]);
  try {
    await client.assertCanPublish(trial);
  } finally {
    await maintenance.deleteExchange(trial).catch(ignore);
  }
}

/** Rotates the queue so that messages that failed to move are first again, if a requeue could hit a delivery limit. */
export async function restoreUnmovedMessages(
  client: AdminClient,
  route: QueueRoute,
  taken: readonly Delivery[],
): Promise<void> {
  if (!(await client.mayHaveDeliveryLimit(route.queue))) return;
  await client.declare(queueRouteTopology(route));
  const { messages } = await client.inspect(route.queue);
  await new QueueRotation(client, route, messages, taken).close();
}

/** Returns how many bytes the queue's ready messages would count toward `max-length-bytes` in a queue of `newType`. */
export async function measureQueueBytes(
  client: AdminClient,
  route: QueueRoute,
  newType: unknown,
): Promise<number> {
  const { messages } = await client.inspect(route.queue);
  const mustCopy = await client.mayHaveDeliveryLimit(route.queue);
  if (mustCopy) await client.declare(queueRouteTopology(route));
  const reader = mustCopy
    ? new CopyingReader(client, route, messages)
    : new InPlaceReader(client, route.queue);
  let bytes = 0;
  try {
    for (let remaining = messages; remaining > 0;) {
      const page = await reader.nextPage();
      if (page.length === 0) break;
      for (const delivery of page) bytes += sizeInQueue(client, newType, delivery);
      remaining -= page.length;
    }
  } finally {
    await reader.close();
  }
  return bytes;
}

function fanoutExchange(name: string): ExchangeDeclaration {
  return {
    kind: 'exchange',
    name,
    type: 'fanout',
    durable: true,
    autoDelete: false,
    internal: false,
    arguments: {},
  };
}
