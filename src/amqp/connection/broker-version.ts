import { RabbitError } from '../../util/errors.js';
import type { Connection } from './connection.js';

/** The delay ladder routes with `x-match: all-with-x`, which older brokers lack. */
const OLDEST_BROKER = '3.10';

export function checkBrokerVersion({ server }: Connection): void {
  if (!isBefore(server, OLDEST_BROKER)) return;
  throw new RabbitError(
    'CONNECTION_FAILED',
    `The broker is RabbitMQ ${server.version}. Upgrade it to ${OLDEST_BROKER} or later.`,
  );
}

/**
 * Whether a channel whose first publish to a quorum queue finds the leader dead goes on nacking for that queue
 * until the node is back, although a new channel would find the new leader.
 */
export function keepsNackingAfterLeaderLoss({ server }: Connection): boolean {
  return isBefore(server, '3.12.5');
}

/** Whether the broker closes the connection that sends a direct reply to a caller whose node is down. */
export function crashesOnReplyToDownNode({ server }: Pick<Connection, 'server'>): boolean {
  return isBefore(server, '3.10.12') || (!isBefore(server, '3.11') && isBefore(server, '3.11.4'));
}

/** Whether the consumer timeout comes as a `basic.cancel`. Older brokers close the channel, and say why. */
export function cancelsTimedOutConsumers({ server }: Connection): boolean {
  return server.product === 'RabbitMQ' && !isBefore(server, '4.3');
}

/** Whether a quorum queue counts a message's headers and other properties toward `max-length-bytes`. */
export function countsHeaderBytes({ server }: Connection): boolean {
  return server.product === 'RabbitMQ' && !isBefore(server, '4.3');
}

function isBefore({ product, version }: Connection['server'], release: string): boolean {
  return product === 'RabbitMQ' && String(version).localeCompare(release, 'en', { numeric: true }) < 0;
}
