import { isShortString } from '../message/header-table.js';
import { Header } from '../message/headers.js';
import type { Address, MessageHeaders } from '../message/message.js';
import { isLadderExchange } from './delay-ladder.js';
import { isOfMigration } from './migration-names.js';

/** Where a message was published to, before any delay, retry, parking or migration took it elsewhere. */
export function originOf(arrivedBy: Address, headers: MessageHeaders): Address {
  const exchange = exchangeBeforeMigration(arrivedBy.exchange, headers);
  // Once an exchange of the user's has routed it again, as after dead-lettering, that is its address.
  const tookDetour = exchange === '' ? headers[Header.queue] !== undefined : isLadderExchange(exchange);
  const original = (header: string, otherwise: string): string =>
    tookDetour && isShortString(headers[header]) ? headers[header] : otherwise;
  return {
    exchange: original(Header.originalExchange, exchange),
    routingKey: original(Header.originalRoutingKey, arrivedBy.routingKey),
  };
}

export function exchangeBeforeMigration(exchange: string, headers: MessageHeaders): string {
  const movedFrom = headers[Header.movedFrom];
  return isShortString(movedFrom) && isOfMigration(exchange) ? movedFrom : exchange;
}
