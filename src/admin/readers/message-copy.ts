import { fitHeaders } from '../../message/message-copy.js';
import { HeaderTable, isPlainObject, isShortString, isUnsigned } from '../../message/header-table.js';
import type { Address, Message, MessageHeaders, MessageProperties } from '../../message/message.js';
import { TEXT_PROPERTIES } from '../../message/outgoing-checks.js';
import type { PreparedMessage } from '../../transport/transport.js';
import type { AdminClient } from '../admin-client.js';

/** Holds the parts of a message that its copy cannot carry as they are. */
const ORIGINAL_HEADER = 'x-warren-copy-of';

/** Names the reading that wrote a copy. */
const READ_ID_HEADER = 'x-warren-read';

/** The driver encodes all properties in 64 KiB. */
const MAX_PROPERTY_BYTES = 64 * 1024;

/** For the properties other than headers. */
const NON_HEADER_BYTES = 1024;

export interface AddressedMessage extends Message, Address {}

/** A copy that takes the place of a message. It differs only where the broker would refuse it. */
export function exactCopy(
  calls: AdminClient,
  { content, properties }: Message,
  to: Address,
): PreparedMessage {
  const { headers, bytes } = publishableHeaders(
    properties.headers,
    Math.min(calls.frameBytes, MAX_PROPERTY_BYTES),
  );
  const copy: MessageProperties = { ...properties, headers };
  // The driver turns each byte that is not UTF-8 into three.
  for (const name of TEXT_PROPERTIES) if (!isShortString(copy[name])) delete copy[name];
  if (!Number.isSafeInteger(copy.timestamp)) delete copy.timestamp;
  return { message: { ...to, mandatory: true, content, properties: copy }, bytes: content.length + bytes };
}

/** At least what a copy of the message counts toward `max-length-bytes` in a queue of this type. */
export function sizeInQueue(calls: AdminClient, queueType: unknown, message: Message): number {
  if (queueType !== 'quorum' || !calls.countsHeaderBytes) return message.content.length;
  return exactCopy(calls, message, { exchange: '', routingKey: '' }).bytes + NON_HEADER_BYTES;
}

/** A queue, and the exchange that leads to it alone. */
export interface QueueRoute {
  readonly queue: string;
  readonly exchange: string;
}

/** A copy for the end of the queue that the message is in. `originalOf` gives the message back. */
export function copyForTail(
  calls: AdminClient,
  { content, properties, exchange, routingKey }: AddressedMessage,
  to: QueueRoute,
  reading: string,
): PreparedMessage {
  // The broker takes a `userId` only from that user, routes by `CC`, and would let a `priority` pass the others.
  const { CC, ...headers } = properties.headers;
  const { userId, priority, ...others } = properties;
  const differs =
    exchange !== to.exchange ||
    routingKey !== to.queue ||
    [CC, userId, priority].some((part) => part !== undefined);
  const notes = {
    [READ_ID_HEADER]: reading,
    ...(differs && { [ORIGINAL_HEADER]: { exchange, routingKey, CC, userId, priority } }),
  };
  const copy = { content, properties: { ...others, headers: { ...notes, ...headers } } };
  return exactCopy(calls, copy, { exchange: to.exchange, routingKey: to.queue });
}

/** A delivered message as it first reached the queue, without what readings of it have added. */
export function restoreOriginal({
  content,
  properties,
  exchange,
  routingKey,
}: AddressedMessage): AddressedMessage {
  const {
    [ORIGINAL_HEADER]: note,
    [READ_ID_HEADER]: _,
    'x-delivery-count': __,
    'x-acquired-count': ___,
    ...headers
  } = properties.headers;
  const original = { content, properties: { ...properties, headers }, exchange, routingKey };
  if (!isPlainObject(note)) return original;
  if (isShortString(note.exchange)) original.exchange = note.exchange;
  if (isShortString(note.routingKey)) original.routingKey = note.routingKey;
  if (isShortString(note.userId)) original.properties.userId ??= note.userId;
  if (isUnsigned(note.priority, 255)) original.properties.priority = note.priority;
  if (Array.isArray(note.CC)) headers.CC = note.CC;
  return original;
}

/** The reading that wrote this copy. Undefined for a message that is no such copy. */
export function readIdOf({ properties }: Message): unknown {
  return properties.headers[READ_ID_HEADER];
}

/** A parked copy's headers can be larger than `fitHeaders` allows, so that is the last resort. */
function publishableHeaders(
  all: MessageHeaders,
  frameBytes: number,
): { headers: MessageHeaders; bytes: number } {
  const table = new HeaderTable(frameBytes - NON_HEADER_BYTES);
  try {
    return { headers: table.copy(all), bytes: table.bytes };
  } catch {
    const ours = Object.entries(all).filter(([name]) => /^x-(warren-|original-|death$)/.test(name));
    return fitHeaders({ ...Object.fromEntries(ours), ...all }, frameBytes - 2 * NON_HEADER_BYTES);
  }
}
