import { isShortString } from '../message/header-table.js';
import { countIn, Header } from '../message/headers.js';
import { isLadderExchange } from '../topology/delay-ladder.js';
import type { QueuePlan } from '../topology/plan.js';
import type { Delivery } from '../transport/transport.js';

/** A delivery, with what its headers say of its past. Headers come from the wire, so each is checked. */
export interface Arrival {
  readonly delivery: Delivery;
  readonly queue: QueuePlan;
  /** When it got here, in milliseconds since the epoch. */
  readonly at: number;
  /** As first delivered. */
  readonly exchange: string;
  readonly routingKey: string;
  /** Attempts that it has used up in this queue. */
  readonly attempts: number;
  /** How often in a row it came back from a consumer that never settled it. */
  readonly returns: number;
}

export function arrivalOf(delivery: Delivery, queue: QueuePlan, at: number): Arrival {
  const { headers } = delivery.properties;
  const copiedBy = headers[Header.queue];
  // Once an exchange of the user's has routed it again, as after dead-lettering, that is its address.
  const tookDetour = delivery.exchange === '' ? copiedBy !== undefined : isLadderExchange(delivery.exchange);
  const original = (header: string, otherwise: string): string =>
    tookDetour && isShortString(headers[header]) ? headers[header] : otherwise;
  // A parked copy that someone has moved back starts afresh.
  const continues = copiedBy === queue.name && headers[Header.reason] === undefined;
  return {
    delivery,
    queue,
    at,
    exchange: original(Header.originalExchange, delivery.exchange),
    routingKey: original(Header.originalRoutingKey, delivery.routingKey),
    attempts: (continues && countIn(headers, Header.attempts)) || 0,
    returns: (continues && countIn(headers, Header.returns)) || 0,
  };
}
