import { copyForQueue } from '../message/copy.js';
import type { MessageHeaders } from '../message/message.js';
import type { DelayLadder } from '../topology/delay-ladder.js';
import type { Parcel } from '../transport/transport.js';
import type { Arrival } from './arrival.js';

/** In UTF-16 units. Two such texts and the other notes fit into the room that `MAX_HEADER_BYTES` leaves. */
const LONGEST_NOTE = 600;

/** A copy for the queue that it came from, and no other, after `delay`. */
export function copyForRetry(
  arrival: Arrival,
  notes: MessageHeaders,
  delay: number,
  ladder: DelayLadder,
): Parcel {
  const copy = copyTo(arrival.queue.name, arrival, notes);
  if (delay === 0) return copy;
  const { exchange, routingKey, queue } = arrival;
  const route = ladder.route(
    { ...copy.message, exchange, routingKey },
    { kind: 'queue', name: queue.name },
    delay,
  );
  return { ...route, bytes: copy.bytes };
}

export function copyTo(queue: string, arrival: Arrival, notes: MessageHeaders): Parcel {
  const { delivery, exchange, routingKey } = arrival;
  return copyForQueue(queue, delivery, { exchange, routingKey, queue: arrival.queue.name }, notes);
}

export function note(text: string): string {
  return text.length > LONGEST_NOTE ? `${text.slice(0, LONGEST_NOTE)}…` : text;
}
