export type MessageHeaders = Record<string, unknown>;

/** The AMQP properties of a message. */
export interface MessageProperties {
  headers: MessageHeaders;
  contentType?: string;
  contentEncoding?: string;
  /** 1 for a transient message, 2 for a persistent one. */
  deliveryMode?: number;
  priority?: number;
  correlationId?: string;
  replyTo?: string;
  /** The message's time to live in milliseconds, as a string of decimal digits. */
  expiration?: string;
  messageId?: string;
  /** The message's timestamp, in seconds since the epoch. */
  timestamp?: number;
  type?: string;
  userId?: string;
  appId?: string;
}

export interface Message {
  content: Buffer;
  properties: MessageProperties;
  /**
   * Set on a delivery, and passed on to its copies and replies so that they are written with the same bytes.
   *
   * @internal
   */
  encodedProperties?: EncodedProperties;
}

/** The bytes that a delivery's properties arrived in. */
export interface EncodedProperties {
  /** The header's name and value as they arrived, provided that `value` is still what they were decoded to. */
  bytesOfHeader(name: string, value: unknown): Buffer | undefined;
  /** The property as it arrived, provided that it was decoded to `value` and that decoding lost information. */
  bytesOfProperty(name: string, value: unknown): Buffer | undefined;
  /** The exact value of a header that holds a whole number. */
  bigIntHeader(name: string): bigint | undefined;
}

export interface Address {
  readonly exchange: string;
  readonly routingKey: string;
}

/** An encoded message with its destination. `exchange` is a name on the broker; `''` sends directly to a queue. */
export interface OutgoingMessage extends Message {
  exchange: string;
  routingKey: string;
  mandatory: boolean;
}

export const TRANSIENT = 1;
export const PERSISTENT = 2;

/** The `replyTo` for RabbitMQ's direct reply-to. The broker adds a suffix that identifies the caller's channel. */
export const DIRECT_REPLY_TO = 'amq.rabbitmq.reply-to';

export function isDirectReply({ exchange, routingKey }: Address): boolean {
  return exchange === '' && routingKey.startsWith(DIRECT_REPLY_TO);
}

export function describeAddress({ exchange, routingKey }: Address): string {
  return exchange === ''
    ? `queue ${quote(routingKey)}`
    : `exchange ${quote(exchange)} with key ${quote(routingKey)}`;
}

/** Quotes untrusted text and escapes its control characters, so that it is safe on one line of a log or terminal. */
export function quote(text: string): string {
  return printable(JSON.stringify(text));
}

export function printable(text: string): string {
  return text.replace(
    /[\p{Cc}\p{Zl}\p{Zp}]/gu,
    (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}
