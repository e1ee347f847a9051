import { isShortString } from '../message/header-table.js';
import { Header } from '../message/headers.js';
import type { Address, MessageHeaders } from '../message/message.js';
import { isLadderExchange } from './delay-ladder.js';
import { isMigrationName } from './migration-names.js';

/** Where a message was published to, before any delay, retry, parking or migration took it elsewhere. */
export function originalAddress(arrivedBy: Address, headers: MessageHeaders): Address {
  const exchange = exchangeBeforeMigration(arrivedBy.exchange, headers);
  // Once an exchange of the user's has routed it again, as after dead-lettering, that is its address.
  const wasRerouted = exchange === '' ? headers[Header.queue] !== undefined : isLadderExchange(exchange);
  const original = (header: string, otherwise: string): string =>
    wasRerouted && isShortString(headers[header]) ? headers[header] : otherwise;
  return {
    exchange: original(Header.originalExchange, exchange),
    routingKey: original(Header.originalRoutingKey, arrivedBy.routingKey),
  };
}

/**
 * The routing key that `queue` would dead-letter a message with, had it never been copied. `arrivedBy` is the address
 * by which it entered that queue, which for a copy that was sent by name is not the original's.
 */
export function deadLetterKeyOf(arrivedBy: Address, headers: MessageHeaders, queue: string): string {
  const wasSentByName =
    headers[Header.queue] === queue && exchangeBeforeMigration(arrivedBy.exchange, headers) === '';
  const noted = headers[Header.deadLetterKey] ?? headers[Header.originalRoutingKey];
  return wasSentByName && isShortString(noted) ? noted : arrivedBy.routingKey;
}

export function exchangeBeforeMigration(exchange: string, headers: MessageHeaders): string {
  const movedFrom = headers[Header.movedFrom];
  return isShortString(movedFrom) && isMigrationName(exchange) ? movedFrom : exchange;
}
