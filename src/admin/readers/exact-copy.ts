import { HeaderTable, isPlainObject, isShortString, isUnsigned } from '../../message/header-table.js';
import type { Address, Message, MessageHeaders, MessageProperties } from '../../message/message.js';
import { fitHeaders } from '../../message/message-copy.js';
import { TEXT_PROPERTIES } from '../../message/outgoing-checks.js';
import type { PreparedMessage } from '../../transport/transport.js';
import type { AdminClient } from '../admin-client.js';
import type { QueueRoute } from '../queue-route.js';

/** This header stores the original exchange, routing key, `CC`, `userId` and `priority`, which a copy cannot keep. */
const ORIGINAL_HEADER = 'x-warren-copy-of';

/** This header holds the id of the pass over the queue that published the copy. */
const READ_ID_HEADER = 'x-warren-read';

/** amqplib encodes all of a message's properties into a buffer of 64 KiB. */
const MAX_PROPERTY_BYTES = 64 * 1024;

/** The space that is reserved for message properties other than headers. */
const NON_HEADER_BYTES = 1024;

export interface AddressedMessage extends Message, Address {}

/** Copies a message for republishing. Only properties and headers that could not be published are removed. */
export function exactCopy(client: AdminClient, message: Message, to: Address): PreparedMessage {
  const { content, properties } = message;
  const { headers, bytes } = publishableHeaders(client, properties.headers);
  const copy: MessageProperties = { ...properties, headers };
  // amqplib decodes each invalid UTF-8 byte as three bytes, so a received property can be too long to republish.
  for (const name of TEXT_PROPERTIES) if (!isShortString(copy[name])) delete copy[name];
  if (!Number.isSafeInteger(copy.timestamp)) delete copy.timestamp;
  return { message: { ...to, mandatory: true, content, properties: copy }, bytes: content.length + bytes };
}

/** Returns an upper bound on the bytes that the message counts toward `max-length-bytes` in a queue of this type. */
export function sizeInQueue(client: AdminClient, queueType: unknown, message: Message): number {
  if (queueType !== 'quorum' || !client.countsHeaderBytes) return message.content.length;
  return exactCopy(client, message, { exchange: '', routingKey: '' }).bytes + NON_HEADER_BYTES;
}

/** Copies a message so that it can be republished to the tail of its own queue. `restoreOriginal` reverses this. */
export function copyForTail(
  client: AdminClient,
  { content, properties, exchange, routingKey }: AddressedMessage,
  to: QueueRoute,
  readId: string,
): PreparedMessage {
  // These move to a header, since RabbitMQ would validate `userId`, route by `CC` and reorder by `priority`.
  const { CC, ...headers } = properties.headers;
  const { userId, priority, ...others } = properties;
  const differs =
    exchange !== to.exchange ||
    routingKey !== to.queue ||
    [CC, userId, priority].some((part) => part !== undefined);
  const copyHeaders = {
    [READ_ID_HEADER]: readId,
    ...(differs && { [ORIGINAL_HEADER]: { exchange, routingKey, CC, userId, priority } }),
  };
  const copy = { content, properties: { ...others, headers: { ...copyHeaders, ...headers } } };
  return exactCopy(client, copy, { exchange: to.exchange, routingKey: to.queue });
}

/** Restores a message to how it first reached the queue, undoing the changes made by copying and requeueing it. */
export function restoreOriginal(delivered: AddressedMessage): AddressedMessage {
  const { content, properties, exchange, routingKey } = delivered;
  const {
    [ORIGINAL_HEADER]: saved,
    [READ_ID_HEADER]: _,
    'x-delivery-count': __,
    'x-acquired-count': ___,
    ...headers
  } = properties.headers;
  const original = { content, properties: { ...properties, headers }, exchange, routingKey };
  if (!isPlainObject(saved)) return original;
  if (isShortString(saved.exchange)) original.exchange = saved.exchange;
  if (isShortString(saved.routingKey)) original.routingKey = saved.routingKey;
  if (isShortString(saved.userId)) original.properties.userId ??= saved.userId;
  if (isUnsigned(saved.priority, 255)) original.properties.priority = saved.priority;
  if (Array.isArray(saved.CC)) headers.CC = saved.CC;
  return original;
}

/** Returns the id of the pass over the queue that published this copy, or undefined if the message is not a copy. */
export function readIdOf({ properties }: Message): unknown {
  return properties.headers[READ_ID_HEADER];
}

/** Keeps all headers if they fit in a frame. `fitHeaders` is only a fallback, because it has a lower size limit. */
function publishableHeaders(client: AdminClient, all: MessageHeaders): ReturnType<typeof fitHeaders> {
  const frameBytes = Math.min(client.frameBytes, MAX_PROPERTY_BYTES);
  const table = new HeaderTable(frameBytes - NON_HEADER_BYTES);
  try {
    return { headers: table.copy(all), bytes: table.bytes };
  } catch {
    const essential = Object.entries(all).filter(([name]) => /^x-(warren-|original-|death$)/.test(name));
    return fitHeaders({ ...Object.fromEntries(essential), ...all }, frameBytes - 2 * NON_HEADER_BYTES);
  }
}
