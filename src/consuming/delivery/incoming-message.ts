import { readCountHeader, Header } from '../../message/headers.js';
import { originalAddress } from '../../topology/original-address.js';
import type { QueuePlan } from '../../topology/plan.js';
import type { Delivery } from '../../transport/transport.js';

/** A delivery, with what its headers say of its past. Headers come from the wire, so each is checked. */
export interface IncomingMessage {
  readonly delivery: Delivery;
  readonly queue: QueuePlan;
  /** When it got here, in milliseconds since the epoch. */
  readonly receivedAt: number;
  /** As first delivered. */
  readonly exchange: string;
  readonly routingKey: string;
  /** Attempts that it has used up in this queue. */
  readonly attempts: number;
  /** How often in a row it came back from a consumer that never settled it. */
  readonly crashCount: number;
  /** Also true of a copy that was made of a redelivered message. */
  readonly redelivered: boolean;
  /** Aborts when the subscription ends. No attempt starts after that, and the broker requeues what is unsettled. */
  readonly stopSignal: AbortSignal;
}

export function toIncomingMessage(
  delivery: Delivery,
  queue: QueuePlan,
  receivedAt: number,
  stopSignal: AbortSignal,
): IncomingMessage {
  const { headers } = delivery.properties;
  const copiedBy = headers[Header.queue];
  const { exchange, routingKey } = originalAddress(delivery, headers);
  // A parked copy that someone has moved back starts afresh.
  const continues = copiedBy === queue.name && headers[Header.reason] === undefined;
  // Without acks nothing can come back, and a suspect that was made to wait would be lost at shutdown.
  const crashCount =
    continues && queue.consume.ack !== 'none' ? readCountHeader(headers, Header.returns) : undefined;
  return {
    delivery,
    queue,
    receivedAt,
    stopSignal,
    exchange,
    routingKey,
    attempts: (continues && readCountHeader(headers, Header.attempts)) || 0,
    crashCount: crashCount ?? 0,
    redelivered: delivery.redelivered || crashCount !== undefined,
  };
}
