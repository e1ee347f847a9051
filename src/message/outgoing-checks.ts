import { MAX_DELAY } from '../util/duration.js';
import { HeaderTable, isPlainObject, isShortString, isUnsigned, MAX_NAME_BYTES } from './header-table.js';
import type { Message, OutgoingMessage } from './message.js';

/** With what retrying and parking add, this stays below the 64 KiB that clients based on amqplib can republish. */
export const MAX_HEADER_BYTES: number = 56 * 1024;

/** RabbitMQ closes the channel if a message's expiration is more than ten years. */
const MAX_EXPIRATION = 9 * MAX_DELAY;

/** The bytes of the header frame itself, plus the headers that are added to an RPC request when it is written. */
const FRAME_OVERHEAD = 128;

const TEXT_PROPERTIES = [
  'contentType',
  'contentEncoding',
  'correlationId',
  'replyTo',
  'messageId',
  'type',
  'appId',
] as const;

/**
 * Throws a TypeError for a message that cannot be encoded, or would make the broker close a channel that other messages
 * share. Replaces the headers with a validated copy, and returns the message's size in bytes.
 */
export function checkOutgoingMessage(message: OutgoingMessage, maxBodyBytes: number): number {
  const { content, properties, encodedProperties } = message;
  checkText('the exchange', message.exchange);
  checkText(message.exchange === '' ? 'the queue' : 'the routing key', message.routingKey);
  for (const name of TEXT_PROPERTIES) {
    const value = properties[name];
    if (value !== undefined && !encodedProperties?.bytesOfProperty(name, value)) checkText(name, value);
  }
  if (!Buffer.isBuffer(content)) throw new TypeError('the content must be a Buffer');
  checkBodySize(content, maxBodyBytes);
  checkNumber('priority', properties.priority, 255);
  checkNumber('deliveryMode', properties.deliveryMode, 2);
  checkNumber('timestamp', properties.timestamp, Number.MAX_SAFE_INTEGER);
  if (properties.expiration !== undefined) {
    checkNumber(
      'expiration',
      /^\d+$/.test(properties.expiration) ? +properties.expiration : NaN,
      MAX_EXPIRATION,
    );
    // Convert the expiration to a string, because publish middleware may have set a number.
    properties.expiration = String(Number(properties.expiration));
  }
  if (properties.userId !== undefined) throw new TypeError('userId cannot be set; use a header');
  if (!isPlainObject(properties.headers)) throw new TypeError('headers must be a plain object');
  checkExtraKeys('CC', properties.headers.CC);
  checkExtraKeys('BCC', properties.headers.BCC);

  const table = new HeaderTable(MAX_HEADER_BYTES, encodedProperties);
  properties.headers = table.copy(properties.headers);
  return content.length + table.bytes;
}

/** Returns an upper bound of the size of the AMQP header frame that carries these validated properties. */
export function headerFrameSize(message: Omit<Message, 'content'>): number {
  const { properties, encodedProperties } = message;
  const { headers, ...others } = properties;
  const table = new HeaderTable(Infinity, encodedProperties);
  table.copy(headers);
  table.copy(others);
  return FRAME_OVERHEAD + table.bytes;
}

export function checkBodySize(content: Buffer, maxBytes: number): void {
  if (content.length > maxBytes) {
    throw new TypeError(`the body has ${content.length} bytes, more than limits.messageBytes (${maxBytes})`);
  }
}

function checkText(what: string, value: unknown): void {
  if (!isShortString(value))
    throw new TypeError(`${what} must be a string of at most ${MAX_NAME_BYTES} bytes`);
}

function checkNumber(what: string, value: unknown, max: number): void {
  if (value !== undefined && !isUnsigned(value, max)) {
    throw new TypeError(`${what} must be a whole number from 0 to ${max}`);
  }
}

function checkExtraKeys(header: string, value: unknown): void {
  if (value !== undefined && !(Array.isArray(value) && value.every(isShortString))) {
    throw new TypeError(`the broker routes by the header ${header}, which must be a list of routing keys`);
  }
}
