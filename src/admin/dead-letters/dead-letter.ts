import { isPlainObject, isShortString } from '../../message/header-table.js';
import { readCountHeader, Header } from '../../message/headers.js';
import type { Address, MessageHeaders, MessageProperties } from '../../message/message.js';
import { deadLetterKeyOf, originalAddress } from '../../topology/original-address.js';
import { type AddressedMessage, restoreOriginal } from '../readers/message-copy.js';

/** A message in a parking queue. What it does not say of itself is undefined. */
export interface DeadLetter {
  readonly messageId: string | undefined;
  /** The name on the broker of the queue where it failed. */
  readonly queue: string | undefined;
  /** As first delivered. */
  readonly exchange: string;
  readonly routingKey: string;
  /** Why it was parked, or the broker's word: `rejected`, `expired`, `maxlen` or `delivery_limit`. */
  readonly reason: string | undefined;
  /** What the handler threw, with its causes. */
  readonly error: string | undefined;
  /** The class of that error. */
  readonly errorType?: string | undefined;
  /** Its stack and those of its causes, unless the queue has `stackTrace: false`. */
  readonly stackTrace?: string | undefined;
  readonly attempts: number | undefined;
  readonly failedAt: Date | undefined;
  readonly properties: MessageProperties;
  /** The body, as it was published. */
  readonly content: Buffer;
}

/** Reads a parked message. Anyone can publish to a parking queue, so each header is checked. */
export function parseDeadLetter(delivered: AddressedMessage): DeadLetter {
  const delivery = restoreOriginal(delivered);
  const { content, properties } = delivery;
  const { headers, messageId } = properties;
  const attempts = readCountHeader(headers, Header.attempts);
  const death = lastDeath(headers);
  if (!death) {
    // Spring parks through an exchange of its own, and notes the address in the same headers.
    const noted = originalAddress(
      { exchange: '', routingKey: delivery.routingKey },
      { ...headers, [Header.queue]: '' },
    );
    return {
      messageId,
      queue: asString(headers[Header.queue]),
      ...(Header.originalRoutingKey in headers ? noted : originalAddress(delivery, headers)),
      reason: asString(headers[Header.reason]),
      error: asString(headers[Header.exceptionMessage]),
      errorType: asString(headers[Header.exceptionType]),
      stackTrace: asString(headers[Header.exceptionStack]),
      attempts,
      failedAt: asDate(asString(headers[Header.failedAt])),
      properties,
      content,
    };
  }
  const { time } = death;
  return {
    messageId,
    queue: asString(death.queue),
    ...originalAddress(addressFromDeath(death) ?? delivery, headers),
    reason: asString(death.reason),
    error: undefined,
    attempts,
    failedAt: asDate(isPlainObject(time) ? Number(time.value) * 1000 : undefined),
    properties,
    content,
  };
}

/** The routing key that `queue`, where it failed, would have dead-lettered it with. */
export function deadLetterRoutingKey(
  { routingKey, properties: { headers } }: DeadLetter,
  queue: string,
): string {
  const death = lastDeath(headers);
  return deadLetterKeyOf((death && addressFromDeath(death)) ?? { exchange: '', routingKey }, headers, queue);
}

/** How the message entered the queue that dead-lettered it. */
function addressFromDeath({ exchange, 'routing-keys': keys }: MessageHeaders): Address | undefined {
  const routingKey: unknown = Array.isArray(keys) ? keys[0] : undefined;
  return isShortString(exchange) && isShortString(routingKey) ? { exchange, routingKey } : undefined;
}

/** Parking removes `x-death`, so a message that has it was put here by the broker. The latest entry is first. */
function lastDeath({ 'x-death': deaths }: MessageHeaders): MessageHeaders | undefined {
  return Array.isArray(deaths) && isPlainObject(deaths[0]) ? deaths[0] : undefined;
}

function asString(value: unknown): string | undefined {
  return typeof value === 'string' ? value : undefined;
}

function asDate(value: string | number | undefined): Date | undefined {
  const parsed = new Date(value ?? NaN);
  return Number.isNaN(parsed.getTime()) ? undefined : parsed;
}
