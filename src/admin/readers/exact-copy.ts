import {
  HeaderTable,
  isPlainObject,
  isShortString,
  isUnsigned,
  toShortString,
} from '../../message/header-table.js';
import type { Address, Message } from '../../message/message.js';
import { fitHeaders } from '../../message/message-copy.js';
import { headerFrameSize } from '../../message/outgoing-checks.js';
import type { PreparedMessage } from '../../transport/transport.js';
import type { AdminClient } from '../admin-client.js';
import type { QueueRoute } from '../queue-route.js';

/** This header stores the original exchange, routing key, `CC`, `userId` and `priority`, which a copy cannot keep. */
const ORIGINAL_HEADER = 'x-warren-copy-of';

/** This header holds the id of the pass over the queue that published the copy. */
const READ_ID_HEADER = 'x-warren-read';

/** The space that is reserved for message properties other than headers. */
const NON_HEADER_BYTES = 1024;

export interface AddressedMessage extends Message, Address {}

/** Copies a message for republishing. Only headers that do not fit the broker's `frame_max` are removed. */
export function exactCopy(client: AdminClient, message: Message, to: Address): PreparedMessage {
  const { content, encodedProperties } = message;
  const { headers, bytes } = publishableHeaders(client, message);
  const properties = { ...message.properties, headers };
  const routingKey = toShortString(to.routingKey);
  return {
    message: { ...to, routingKey, mandatory: true, content, properties, encodedProperties },
    bytes: content.length + bytes,
  };
}

/** Returns an upper bound on the bytes that the message counts toward `max-length-bytes` in a queue of this type. */
export function sizeInQueue(client: AdminClient, queueType: unknown, message: Message): number {
  if (queueType !== 'quorum' || !client.countsHeaderBytes) return message.content.length;
  return exactCopy(client, message, { exchange: '', routingKey: '' }).bytes + NON_HEADER_BYTES;
}

/** Copies a message so that it can be republished to the tail of its own queue. `restoreOriginal` reverses this. */
export function copyForTail(
  client: AdminClient,
  message: AddressedMessage,
  to: QueueRoute,
  readId: string,
): PreparedMessage {
  const { content, properties, encodedProperties, exchange, routingKey } = message;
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
  const copy = {
    content,
    encodedProperties,
    properties: { ...others, headers: { ...copyHeaders, ...headers } },
  };
  return exactCopy(client, copy, { exchange: to.exchange, routingKey: to.queue });
}

/** Restores a message to how it first reached the queue, undoing the changes made by copying and requeueing it. */
export function restoreOriginal(delivered: AddressedMessage): AddressedMessage {
  const { content, properties, encodedProperties, exchange, routingKey } = delivered;
  const {
    [ORIGINAL_HEADER]: saved,
    [READ_ID_HEADER]: _,
    'x-delivery-count': __,
    'x-acquired-count': ___,
    ...headers
  } = properties.headers;
  const original = {
    content,
    properties: { ...properties, headers },
    encodedProperties,
    exchange,
    routingKey,
  };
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

/** Keeps all headers, in their order, if they fit in a frame. Otherwise those that the module needs come first. */
function publishableHeaders(
  client: AdminClient,
  { properties, encodedProperties }: Message,
): ReturnType<typeof fitHeaders> {
  const all = properties.headers;
  const room = client.frameBytes - headerFrameSize({ properties: { ...properties, headers: {} } });
  const table = new HeaderTable(room, encodedProperties);
  try {
    return { headers: table.copy(all), bytes: table.bytes };
  } catch {
    const essential = Object.entries(all).filter(([name]) => /^x-(warren-|original-|death$)/.test(name));
    return fitHeaders(
      { ...Object.fromEntries(essential), ...all },
      room - NON_HEADER_BYTES,
      encodedProperties,
    );
  }
}
