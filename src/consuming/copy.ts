import { HeaderTable, isShortString } from '../message/header-table.js';
import { Header, withoutBookkeeping, withoutJourney } from '../message/headers.js';
import { type MessageHeaders, type MessageProperties, PERSISTENT } from '../message/message.js';
import { MAX_HEADER_BYTES, TEXT_PROPERTIES } from '../message/wire-check.js';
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

/** The original bytes and properties, less all that would misroute the copy or make the broker refuse it. */
export function copyTo(queue: string, arrival: Arrival, notes: MessageHeaders): Parcel {
  const { content, properties: original } = arrival.delivery;
  const {
    CC,
    BCC: _,
    [Header.exceptionMessage]: __,
    ...own
  } = withoutBookkeeping(withoutJourney(original.headers));
  const { headers, bytes } = fit({
    ...own,
    [Header.cc]: CC ?? original.headers[Header.cc],
    [Header.userId]: original.userId ?? original.headers[Header.userId],
  });

  const properties: MessageProperties = {
    deliveryMode: PERSISTENT,
    priority: original.priority,
    timestamp: Number.isSafeInteger(original.timestamp) ? original.timestamp : undefined,
    headers: {
      ...headers,
      ...rpcHeadersOf(original.headers),
      [Header.originalExchange]: arrival.exchange,
      [Header.originalRoutingKey]: arrival.routingKey,
      [Header.queue]: arrival.queue.name,
      ...notes,
    },
  };
  for (const name of TEXT_PROPERTIES) if (isShortString(original[name])) properties[name] = original[name];
  return {
    message: { exchange: '', routingKey: queue, mandatory: true, content, properties },
    bytes: content.length + bytes,
  };
}

export function note(text: string): string {
  return text.length > LONGEST_NOTE ? `${text.slice(0, LONGEST_NOTE)}…` : text;
}

function rpcHeadersOf(headers: MessageHeaders): MessageHeaders {
  const kept = [Header.timeout, Header.deadline, Header.stream].map((name): [string, unknown] => [
    name,
    headers[name],
  ]);
  return Object.fromEntries(kept.filter(([, value]) => Number.isFinite(value) || value === true));
}

/** Another client may send headers that we cannot write. A copy without those beats a message that is stuck. */
function fit(all: MessageHeaders): { headers: MessageHeaders; bytes: number } {
  const table = new HeaderTable(MAX_HEADER_BYTES);
  const kept: [string, unknown][] = [];
  const dropped: string[] = [];
  for (const [name, value] of Object.entries(all)) {
    const before = table.bytes;
    try {
      kept.push(...Object.entries(table.copy({ [name]: value })));
    } catch {
      table.bytes = before;
      dropped.push(name);
    }
  }
  if (dropped.length > 0) kept.push([Header.droppedHeaders, dropped.join(', ').slice(0, 200)]);
  return { headers: Object.fromEntries(kept), bytes: table.bytes };
}
