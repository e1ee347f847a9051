import type { Arguments } from '../../config/settings.js';
import { quote } from '../../message/message.js';
import { durableQueue, NO_DELIVERY_LIMIT, type QueueDeclaration } from '../../topology/declaration.js';
import { migrationNames } from '../../topology/migration-names.js';
import type { Delivery } from '../../transport/transport.js';
import { RabbitError } from '../../util/errors.js';
import type { AdminClient, BrokerAccess, ProgressCallback } from '../admin-client.js';
import { type QueueRoute, queueRouteTopology } from '../queue-route.js';
import { QueueRotation } from '../readers/queue-rotation.js';
import type { MessageMover } from './message-mover.js';
import { assertNoConsumers, migrationError } from './safety-checks.js';

export interface MigrationOptions {
  /** Deletes the old queue even if publishers are still sending to it directly, which can lose those messages. */
  readonly despiteSends: boolean;
  readonly onProgress: Record<'out' | 'back', ProgressCallback>;
}

/**
 * RabbitMQ confirms but drops messages that reach a queue while it is being deleted. So the old queue is only deleted
 * after it has been unbound and has received nothing for this many milliseconds.
 */
export const IDLE_PERIOD = 1000;

/** A queue that nobody sends to directly only has to wait for the messages that were routed before it was unbound. */
export const HOLDING_QUEUE_IDLE_PERIOD = 250;

const IDLE_TIMEOUT = 5000;

export function holdingQueue(queue: string, args: Arguments, oldType: unknown): QueueDeclaration {
  const isReplicated = [args['x-queue-type'], oldType ?? 'classic'].some((type) => type !== 'classic');
  return durableQueue(migrationNames(queue).held, {
    'x-queue-type': isReplicated ? 'quorum' : 'classic',
    ...(isReplicated && NO_DELIVERY_LIMIT),
    // If a policy limits the holding queue's length, it must reject new messages rather than drop old ones.
    'x-overflow': 'reject-publish',
    // Messages routed to the holding queue can expire there, and must reach the same dead-letter exchange.
    'x-dead-letter-exchange': args['x-dead-letter-exchange'],
    'x-dead-letter-routing-key': args['x-dead-letter-routing-key'],
  });
}

export async function waitUntilIdle(
  mover: MessageMover,
  queue: string,
  idlePeriod: number,
  despiteSends: boolean,
): Promise<void> {
  if ((await mover.waitUntilIdle(idlePeriod, despiteSends ? idlePeriod : IDLE_TIMEOUT)) || despiteSends)
    return;
  throw migrationError(
    queue,
    'it keeps receiving messages, directly or through an unknown binding, and the broker would drop ' +
      'those that arrive while it is deleted. Pause the publisher, or accept the loss with --despite-sends',
  );
}

/** Deletes the queue that `mover` has emptied. Throws if that lost a message. */
export async function deleteMovedQueue(
  { client, maintenance }: BrokerAccess,
  queue: string,
  mover: MessageMover,
): Promise<void> {
  assertNoConsumers(queue, (await client.inspect(queue)).consumers - 1);
  // Quorum queues do not support delete-if-empty. The mover keeps consuming, so last-moment messages move too.
  const dropped = await maintenance.deleteQueue(queue);
  await mover.finish();
  if (dropped === 0) return;
  throw new RabbitError(
    'REFUSED',
    `${dropped} messages reached ${quote(queue)} while it was being deleted, and were lost.`,
  );
}

/** Rotates the queue to put messages that failed to move first again, if a requeue could hit a delivery limit. */
export async function restoreUnmoved(
  client: AdminClient,
  route: QueueRoute,
  unmoved: readonly Delivery[],
): Promise<void> {
  if (!(await client.mayHaveDeliveryLimit(route.queue))) return;
  await client.declare(queueRouteTopology(route));
  const { messages } = await client.inspect(route.queue);
  await new QueueRotation(client, route, messages, unmoved).close();
}
