import { HeaderTable } from './header-table.js';
import { Header, withoutWarrenHeaders, withoutExceptionHeaders, withoutDeliveryHistory } from './headers.js';
import {
  type Address,
  type EncodedProperties,
  type Message,
  type MessageHeaders,
  type MessageProperties,
  type OutgoingMessage,
  PERSISTENT,
} from './message.js';
import { headerFrameSize } from './outgoing-checks.js';
import { partitionHeadersOf } from './partition-key.js';

/** Space kept for headers that are added to a copy later: the delay ladder's route, and the list of dropped headers. */
const RESERVED_BYTES = 1536;

/** The exchange and routing key that a message was first published with, and the queue that consumed it. */
export interface CopySource extends Address {
  readonly queue: string;
  /** The routing key that the message had in the queue that consumed it. */
  readonly deadLetterKey: string;
}

/** Copies a message for republishing, without the properties that would misroute it or make the broker refuse it. */
export function copyForQueue(
  queue: string,
  received: Message,
  source: CopySource,
  { [Header.exceptionStack]: stack, ...extraHeaders }: MessageHeaders,
  frameBytes: number = Infinity,
): { message: OutgoingMessage; bytes: number } {
  const { content, properties: original, encodedProperties } = received;
  const {
    CC,
    BCC: _,
    ...own
  } = withoutExceptionHeaders(withoutWarrenHeaders(withoutDeliveryHistory(original.headers)));
  const { expiration: __, userId, ...kept } = original;
  const properties: MessageProperties = {
    ...kept,
    deliveryMode: PERSISTENT,
    headers: {
      ...rpcHeadersOf(original.headers),
      ...partitionHeadersOf(original.headers),
      [Header.originalExchange]: source.exchange,
      [Header.originalRoutingKey]: source.routingKey,
      [Header.queue]: source.queue,
      ...(source.deadLetterKey !== source.routingKey && { [Header.deadLetterKey]: source.deadLetterKey }),
      ...extraHeaders,
    },
  };

  const carried: MessageHeaders = {
    ...own,
    [Header.droppedHeaders]: original.headers[Header.droppedHeaders],
    [Header.cc]: CC ?? original.headers[Header.cc],
    [Header.userId]: userId ?? original.headers[Header.userId],
    // The stack trace comes last, so that it is dropped first if the headers do not all fit.
    [Header.exceptionStack]: stack,
  };
  const room = frameBytes - RESERVED_BYTES - headerFrameSize({ properties });
  const { headers, bytes } = fitHeaders(carried, room, encodedProperties);
  properties.headers = { ...headers, ...properties.headers };
  return {
    message: { exchange: '', routingKey: queue, mandatory: true, content, properties, encodedProperties },
    bytes: content.length + bytes,
  };
}

function rpcHeadersOf(headers: MessageHeaders): MessageHeaders {
  const kept = [Header.timeout, Header.deadline, Header.stream].map((name): [string, unknown] => [
    name,
    headers[name],
  ]);
  return Object.fromEntries(kept.filter(([, value]) => Number.isFinite(value) || value === true));
}

/** Drops the headers that cannot be encoded or do not fit, since a copy without them is better than a stuck message. */
export function fitHeaders(
  all: MessageHeaders,
  room: number,
  original: EncodedProperties | undefined,
): { headers: MessageHeaders; bytes: number } {
  const table = new HeaderTable(room, original);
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
  if (dropped.length > 0) kept.push([Header.droppedHeaders, listOf(all[Header.droppedHeaders], dropped)]);
  return { headers: Object.fromEntries(kept), bytes: table.bytes };
}

/** Lists the names of the dropped headers, including those that an earlier copy dropped. */
function listOf(earlier: unknown, dropped: readonly string[]): string {
  const names = dropped.filter((name) => name !== Header.droppedHeaders);
  return (typeof earlier === 'string' ? [earlier, ...names] : names).join(', ').slice(0, 200);
}
