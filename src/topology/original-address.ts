import { isPlainObject, isShortString } from '../message/header-table.js';
import { Header } from '../message/headers.js';
import type { Address, MessageHeaders } from '../message/message.js';
import { isLadderExchange } from './delay-ladder.js';
import { isMigrationName } from './migration-names.js';
import { queueOfEntry } from './partition-names.js';

/** The exchange and routing key that a message was published with, before any delay, retry, parking or migration. */
export function originalAddress(arrivedBy: Address, headers: MessageHeaders): Address {
  const exchange = exchangeBeforeMigration(arrivedBy.exchange, headers);
  // The original-address headers are stale once a user's exchange has routed the message again, as for a dead letter.
  const wasRerouted = exchange === '' ? headers[Header.queue] !== undefined : isLadderExchange(exchange);
  const original = (header: string, otherwise: string): string =>
    wasRerouted && isShortString(headers[header]) ? headers[header] : otherwise;
  return {
    exchange: original(Header.originalExchange, exchange),
    routingKey: original(Header.originalRoutingKey, arrivedBy.routingKey),
  };
}

/**
 * The routing key that `queue` would use to dead-letter a message if it had never been republished. `arrivedBy` is the
 * address by which it entered the queue, which differs from the original's for a copy sent by queue name.
 */
export function deadLetterKeyOf(arrivedBy: Address, headers: MessageHeaders, queue: string): string {
  const wasSentByName =
    headers[Header.queue] === queue && exchangeBeforeMigration(arrivedBy.exchange, headers) === '';
  const noted = headers[Header.deadLetterKey] ?? headers[Header.originalRoutingKey];
  return wasSentByName && isShortString(noted) ? noted : arrivedBy.routingKey;
}

export function exchangeBeforeMigration(exchange: string, headers: MessageHeaders): string {
  const movedFrom = headers[Header.movedFrom];
  const before = beforePartitions(exchange, headers);
  return isShortString(movedFrom) && isMigrationName(before) ? beforePartitions(movedFrom, headers) : before;
}

/** A message arrives by an entry exchange if it was sent to the queue, or if the forwarding queue passed it on. */
function beforePartitions(exchange: string, { 'x-death': deaths }: MessageHeaders): string {
  const queue = queueOfEntry(exchange);
  if (queue === undefined) return exchange;
  const forwarded = Array.isArray(deaths)
    ? deaths.filter(isPlainObject).find((death) => death.queue === queue)
    : undefined;
  return isShortString(forwarded?.exchange) ? forwarded.exchange : '';
}
