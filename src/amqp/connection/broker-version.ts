import { RabbitError } from '../../util/errors.js';
import type { Connection } from './connection.js';

/** The delay ladder needs bindings with `x-match: all-with-x`, which RabbitMQ added in this version. */
const OLDEST_BROKER = '3.10';

export function checkBrokerVersion({ server }: Connection): void {
  if (!isBefore(server, OLDEST_BROKER)) return;
  throw new RabbitError(
    'CONNECTION_FAILED',
    `The broker is RabbitMQ ${server.version}. Upgrade it to ${OLDEST_BROKER} or later.`,
  );
}

/**
 * Whether the broker has this bug: if a quorum queue's leader is down at a channel's first publish to it, that channel
 * keeps nacking until the node is back, although a new channel would find the new leader.
 */
export function keepsNackingAfterLeaderLoss({ server }: Connection): boolean {
  return isBefore(server, '3.12.5');
}

/** Whether the broker closes a connection that sends a direct reply to an RPC caller whose node is down. */
export function crashesOnReplyToDownNode({ server }: Pick<Connection, 'server'>): boolean {
  return isBefore(server, '3.10.12') || (!isBefore(server, '3.11') && isBefore(server, '3.11.4'));
}

/** Whether the broker signals a consumer timeout with `basic.cancel`. Older versions close the channel instead. */
export function cancelsTimedOutConsumers({ server }: Connection): boolean {
  return server.product === 'RabbitMQ' && !isBefore(server, '4.3');
}

/** Whether a quorum queue counts a message's headers and other properties toward `max-length-bytes`. */
export function countsHeaderBytes({ server }: Connection): boolean {
  return server.product === 'RabbitMQ' && !isBefore(server, '4.3');
}

/** Whether a quorum queue keeps its single active consumer when one with a higher priority subscribes. */
export function ignoresConsumerPriority({ server }: Connection): boolean {
  return isBefore(server, '4.0');
}

function isBefore({ product, version }: Connection['server'], release: string): boolean {
  return product === 'RabbitMQ' && String(version).localeCompare(release, 'en', { numeric: true }) < 0;
}
