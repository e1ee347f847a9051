export type MessageHeaders = Record<string, unknown>;

/** The AMQP properties of a message. */
export interface MessageProperties {
  headers: MessageHeaders;
  contentType?: string;
  contentEncoding?: string;
  /** 2 is persistent. */
  deliveryMode?: number;
  priority?: number;
  correlationId?: string;
  replyTo?: string;
  /** Milliseconds, in decimal digits. */
  expiration?: string;
  messageId?: string;
  /** Seconds since the epoch. */
  timestamp?: number;
  type?: string;
  userId?: string;
  appId?: string;
}

export interface Message {
  content: Buffer;
  properties: MessageProperties;
}

export interface Address {
  readonly exchange: string;
  readonly routingKey: string;
}

/** An encoded message with its address. `exchange` is a name on the broker; `''` addresses a queue. */
export interface OutgoingMessage extends Message {
  exchange: string;
  routingKey: string;
  mandatory: boolean;
}

export const TRANSIENT = 1;
export const PERSISTENT = 2;

/** The `replyTo` that asks for a direct reply. The broker adds a suffix that names the caller's channel. */
export const DIRECT_REPLY_TO = 'amq.rabbitmq.reply-to';

export function isDirectReply({ exchange, routingKey }: Address): boolean {
  return exchange === '' && routingKey.startsWith(DIRECT_REPLY_TO);
}

export function describeAddress({ exchange, routingKey }: Address): string {
  return exchange === ''
    ? `queue ${quote(routingKey)}`
    : `exchange ${quote(exchange)} with key ${quote(routingKey)}`;
}

/** Text from users or from the wire, made safe for one line of a log or a terminal. */
export function quote(text: string): string {
  return printable(JSON.stringify(text));
}

export function printable(text: string): string {
  return text.replace(
    /[\p{Cc}\p{Zl}\p{Zp}]/gu,
    (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}
