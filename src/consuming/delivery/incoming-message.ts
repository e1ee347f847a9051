import type { AsyncResource } from 'node:async_hooks';
import { readCountHeader, Header } from '../../message/headers.js';
import { originalAddress } from '../../topology/original-address.js';
import type { QueuePlan } from '../../topology/plan.js';
import type { Delivery } from '../../transport/transport.js';

/** A delivery with its retry history, read from its headers. Any publisher can set those, so each is validated. */
export interface IncomingMessage {
  readonly delivery: Delivery;
  readonly queue: QueuePlan;
  /** When the delivery arrived, in milliseconds since the epoch. */
  readonly receivedAt: number;
  /** The exchange and routing key of the first delivery, before any retry or delay changed them. */
  readonly exchange: string;
  readonly routingKey: string;
  /** How many attempts the message had used in this queue before this delivery. */
  readonly attempts: number;
  /** How many times in a row the message was redelivered because a consumer never settled it. */
  readonly crashCount: number;
  /** True for a redelivered message, and also for a republished copy of one. */
  readonly redelivered: boolean;
  /** Aborts when the subscription ends. No attempt starts after that, and the broker requeues what is unsettled. */
  readonly stopSignal: AbortSignal;
  /** The async context inside the consume middleware of the latest attempt. Unset if there is no middleware. */
  asyncContext?: AsyncResource;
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
  // A parked message that someone has moved back to the queue starts again with no attempts used.
  const continues = copiedBy === queue.name && headers[Header.reason] === undefined;
  // With `ack: none`, ignore the crash count: nothing is redelivered, and a waiting suspect would be lost at shutdown.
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
