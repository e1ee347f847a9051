import { randomUUID } from 'node:crypto';
import type { Codecs } from '../message/codecs.js';
import { type Duration, DURATION_HINT, MAX_DELAY, parseDuration } from '../message/duration.js';
import { isPlainObject } from '../message/header-table.js';
import { withoutBookkeeping } from '../message/headers.js';
import { type MessageHeaders, type OutgoingMessage, PERSISTENT, TRANSIENT } from '../message/message.js';
import type { PublishOptions } from './publish-options.js';

export interface Address {
  readonly exchange: string;
  readonly routingKey: string;
}

/** Without a zone, the same text would mean another time on each machine. */
const ISO_TIME = /^\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d)$/;

/** Turns a payload and its options into a message. Throws for whatever cannot be sent. */
export function compose(
  { exchange, routingKey }: Address,
  payload: unknown,
  options: PublishOptions,
  codecs: Codecs,
  now: number,
): OutgoingMessage {
  const { content, contentType } = codecs.encode(payload, options.contentType);
  return {
    exchange,
    routingKey,
    content,
    mandatory: options.mandatory ?? true,
    properties: {
      headers: headersOf(options),
      contentType,
      deliveryMode: (options.persistent ?? true) ? PERSISTENT : TRANSIENT,
      priority: options.priority,
      correlationId: options.correlationId,
      expiration: durationOption('expiration', options.expiration)?.toString(),
      messageId: options.messageId ?? randomUUID(),
      timestamp: Math.floor(now / 1000),
      type: options.type,
    },
  };
}

/** How long the message is to wait; 0 for one that is due. */
export function delayOf({ delay, deliverAt, expiration }: PublishOptions, now: number): number {
  if (delay === undefined && deliverAt === undefined) return 0;
  if (delay !== undefined && deliverAt !== undefined)
    throw new TypeError('give delay or deliverAt, not both');
  if (expiration !== undefined) {
    throw new TypeError('expiration would cut a delay short; use messageTtl on the target queue instead');
  }
  const wait = durationOption('delay', delay) ?? Math.max(Math.ceil(timeOf(deliverAt) - now), 0);
  if (wait > MAX_DELAY) throw new TypeError('a delay can be at most a year (366 days)');
  return wait;
}

export function timeoutOf(timeout: Duration | undefined, otherwise: number): number {
  const limit = durationOption('timeout', timeout) ?? otherwise;
  if (limit === 0) throw new TypeError('timeout must be at least 1 ms: every call has a deadline');
  return limit;
}

function durationOption(name: string, value: Duration | undefined): number | undefined {
  if (value === undefined) return undefined;
  const duration = parseDuration(value);
  if (duration === undefined) throw new TypeError(`${name} must be ${DURATION_HINT}`);
  return duration;
}

function timeOf(deliverAt: PublishOptions['deliverAt']): number {
  const isAmbiguous = typeof deliverAt === 'string' && !ISO_TIME.test(deliverAt);
  const time = isAmbiguous ? NaN : new Date(deliverAt ?? NaN).getTime();
  if (Number.isNaN(time)) {
    throw new TypeError('deliverAt must be a Date, milliseconds since the epoch, or an ISO time with a zone');
  }
  return time;
}

function headersOf({ headers }: PublishOptions): MessageHeaders {
  if (headers === undefined) return {};
  if (!isPlainObject(headers)) throw new TypeError('headers must be a plain object');
  return withoutBookkeeping(headers);
}
