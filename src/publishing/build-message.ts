import { randomUUID } from 'node:crypto';
import { isDate } from 'node:util/types';
import type { Codecs } from '../message/codecs.js';
import { isPlainObject } from '../message/header-table.js';
import { withoutDeliveryHistory, withoutWarrenHeaders } from '../message/headers.js';
import {
  type Address,
  type MessageHeaders,
  type OutgoingMessage,
  PERSISTENT,
  TRANSIENT,
} from '../message/message.js';
import { partitionHeaders } from '../message/partition-key.js';
import type { CallLimits } from '../transport/transport.js';
import { type Duration, DURATION_HINT, MAX_DELAY, parseDuration } from '../util/duration.js';
import type { PublishOptions } from './publish-options.js';

/** An ISO time must include a time zone, or it would mean a different moment on each machine. */
const ISO_TIME = /^\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d)$/;

/** Encodes a payload and builds the AMQP message from the publish options. Throws if either is invalid. */
export function buildMessage(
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
    mandatory: flagOf('mandatory', options.mandatory),
    properties: {
      headers: headersOf(options),
      contentType,
      deliveryMode: flagOf('persistent', options.persistent) ? PERSISTENT : TRANSIENT,
      priority: options.priority,
      correlationId: options.correlationId,
      expiration: durationOption('expiration', options.expiration)?.toString(),
      messageId: options.messageId ?? randomUUID(),
      timestamp: Math.floor(now / 1000),
      type: options.type,
    },
  };
}

/** The delay in milliseconds from the `delay` or `deliverAt` option, or 0 to send the message now. */
export function delayOf(options: PublishOptions & { readonly scheduleId?: unknown }, now: number): number {
  const { delay, deliverAt, expiration, scheduleId } = options;
  if (scheduleId !== undefined)
    throw new TypeError(
      'only the outbox can cancel a message; pass scheduleId to outbox.publish or outbox.send',
    );
  if (delay === undefined && deliverAt === undefined) return 0;
  if (delay !== undefined && deliverAt !== undefined)
    throw new TypeError('give delay or deliverAt, not both');
  rejectExpiration(expiration);
  const wait = durationOption('delay', delay) ?? Math.max(Math.ceil(timeOf(deliverAt) - now), 0);
  if (wait > MAX_DELAY) throw new TypeError('a delay can be at most a year (366 days)');
  return wait;
}

/** Throws for a message that the delay ladder would deliver too early (`expiration`) or to too few queues (CC, BCC). */
export function checkForDelay({ exchange, properties }: OutgoingMessage): void {
  rejectExpiration(properties.expiration);
  if (exchange === '' && (properties.headers.CC ?? properties.headers.BCC) !== undefined) {
    throw new TypeError('a delayed send reaches one queue only; instead of CC or BCC, send to each queue');
  }
}

function rejectExpiration(expiration: unknown): void {
  if (expiration !== undefined) {
    throw new TypeError(
      'expiration cannot be combined with a delay; use messageTtl on the target queue instead',
    );
  }
}

export function limitsOf({ timeout, signal }: PublishOptions, defaultTimeout: number): CallLimits {
  if (signal !== undefined && typeof signal?.addEventListener !== 'function') {
    throw new TypeError('signal must be an AbortSignal, such as controller.signal');
  }
  return { timeout: timeoutOf(timeout, defaultTimeout), signal };
}

function timeoutOf(timeout: Duration | undefined, defaultTimeout: number): number {
  const limit = durationOption('timeout', timeout) ?? defaultTimeout;
  if (limit === 0) throw new TypeError('timeout must be at least 1 ms: every call has a deadline');
  return limit;
}

function flagOf(name: string, value: unknown = true): boolean {
  if (typeof value !== 'boolean') throw new TypeError(`${name} must be true or false`);
  return value;
}

function durationOption(name: string, value: Duration | undefined): number | undefined {
  if (value === undefined) return undefined;
  const duration = parseDuration(value);
  if (duration === undefined) throw new TypeError(`${name} must be ${DURATION_HINT}`);
  return duration;
}

export function timeOf(deliverAt: PublishOptions['deliverAt']): number {
  // A ten-digit timestamp is almost surely in seconds. Read as milliseconds it is in 1970, so nothing would be delayed.
  if (typeof deliverAt === 'number' && deliverAt >= 1e9 && deliverAt < 1e10) {
    throw new TypeError('deliverAt looks like seconds since the epoch; multiply it by 1000');
  }
  const isTime =
    typeof deliverAt === 'string'
      ? ISO_TIME.test(deliverAt)
      : typeof deliverAt === 'number' || isDate(deliverAt);
  const time = isTime ? new Date(deliverAt as Date).getTime() : NaN;
  if (Number.isNaN(time)) {
    throw new TypeError('deliverAt must be a Date, milliseconds since the epoch, or an ISO time with a zone');
  }
  return time;
}

function headersOf({ headers, partitionKey }: PublishOptions): MessageHeaders {
  const own = partitionKey === undefined ? {} : partitionHeaders(partitionKey);
  if (headers === undefined) return own;
  if (!isPlainObject(headers)) throw new TypeError('headers must be a plain object');
  return { ...withoutWarrenHeaders(withoutDeliveryHistory(headers)), ...own };
}
