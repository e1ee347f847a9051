import { copyForQueue, type Source } from '../message/copy.js';
import { isShortString } from '../message/header-table.js';
import type { Address, MessageHeaders } from '../message/message.js';
import type { Parcel } from '../transport/transport.js';
import type { Arrival } from './arrival.js';
import type { ConsumerParts } from './consumer-parts.js';

/** In UTF-16 units. Two such texts and the other notes fit into the room that `MAX_HEADER_BYTES` leaves. */
const LONGEST_NOTE = 600;

/** A copy for the queue that it came from, and no other, after `delay`. */
export function copyForRetry(
  arrival: Arrival,
  notes: MessageHeaders,
  delay: number,
  parts: ConsumerParts,
): Parcel {
  const copy = copyTo(arrival.queue.name, arrival, notes, parts);
  if (delay === 0) return copy;
  const { ladder } = parts.plan();
  const route = ladder.route(
    { ...copy.message, ...addressOf(arrival) },
    { kind: 'queue', name: arrival.queue.name },
    delay,
  );
  return { ...route, bytes: copy.bytes };
}

export function copyTo(queue: string, arrival: Arrival, notes: MessageHeaders, parts: ConsumerParts): Parcel {
  const source: Source = { ...addressOf(arrival), queue: arrival.queue.name };
  return copyForQueue(queue, arrival.delivery, source, notes, parts.transport.frameBytes);
}

/** The driver turns each byte that is not UTF-8 into three, which can make a key too long to write. */
function addressOf({ exchange, routingKey }: Arrival): Address {
  const fits: boolean = isShortString(routingKey);
  return { exchange, routingKey: fits ? routingKey : routingKey.replaceAll('\uFFFD', '?') };
}

export function note(text: string): string {
  return text.length > LONGEST_NOTE ? `${text.slice(0, LONGEST_NOTE)}…` : text;
}
