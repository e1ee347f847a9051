import { isPlainObject, isShortString } from '../../message/header-table.js';
import { Header, readCountHeader } from '../../message/headers.js';
import type { Address, MessageHeaders, MessageProperties } from '../../message/message.js';
import { deadLetterKeyOf, originalAddress } from '../../topology/original-address.js';
import { queueOfPartition } from '../../topology/partition-names.js';
import { type AddressedMessage, restoreOriginal } from '../readers/exact-copy.js';

/** A failed message in a parking queue. A field is undefined if the message's headers do not provide it. */
export interface DeadLetter {
  readonly messageId: string | undefined;
  /** The broker-side name of the queue in which the message failed. */
  readonly queue: string | undefined;
  /** The exchange that the message was originally published to. */
  readonly exchange: string;
  readonly routingKey: string;
  /** Why the message was parked, or RabbitMQ's reason: `rejected`, `expired`, `maxlen` or `delivery_limit`. */
  readonly reason: string | undefined;
  /** The message of the error that the handler threw, followed by the messages of its causes. */
  readonly error: string | undefined;
  /** The class name of the error that the handler threw. */
  readonly errorType?: string | undefined;
  /** The stack traces of the error and its causes. Undefined if the queue has `stackTrace: false`. */
  readonly stackTrace?: string | undefined;
  readonly attempts: number | undefined;
  readonly failedAt: Date | undefined;
  readonly properties: MessageProperties;
  /** The message body, exactly as it was published. */
  readonly content: Buffer;
}

/** Reads the failure details from a parked message's headers. Each is validated, since anyone can publish there. */
export function parseDeadLetter(delivered: AddressedMessage): DeadLetter {
  const delivery = restoreOriginal(delivered);
  const { content, properties } = delivery;
  const { headers, messageId } = properties;
  const attempts = readCountHeader(headers, Header.attempts);
  const death = lastDeath(headers);
  if (!death) {
    // Spring AMQP parks through its own exchange, but records the original exchange and key in the same headers.
    const recorded = originalAddress(
      { exchange: '', routingKey: delivery.routingKey },
      { ...headers, [Header.queue]: '' },
    );
    return {
      messageId,
      queue: asString(headers[Header.queue]),
      ...(Header.originalRoutingKey in headers ? recorded : originalAddress(delivery, headers)),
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
    queue: typeof death.queue === 'string' ? queueOfPartition(death.queue) : undefined,
    ...originalAddress(addressFromDeath(death) ?? delivery, headers),
    reason: asString(death.reason),
    error: undefined,
    attempts,
    failedAt: asDate(isPlainObject(time) ? Number(time.value) * 1000 : undefined),
    properties,
    content,
  };
}

/** Returns the routing key that RabbitMQ would have used to dead-letter this message from `queue`, where it failed. */
export function deadLetterRoutingKey({ routingKey, properties }: DeadLetter, queue: string): string {
  const death = lastDeath(properties.headers);
  const address = (death && addressFromDeath(death)) ?? { exchange: '', routingKey };
  return deadLetterKeyOf(address, properties.headers, queue);
}

/** Reads from an `x-death` entry the exchange and routing key that the message had before it was dead-lettered. */
function addressFromDeath({ exchange, 'routing-keys': keys }: MessageHeaders): Address | undefined {
  const routingKey: unknown = Array.isArray(keys) ? keys[0] : undefined;
  return isShortString(exchange) && isShortString(routingKey) ? { exchange, routingKey } : undefined;
}

/** Returns the latest `x-death` entry. Parking removes that header, so it means that RabbitMQ dead-lettered this. */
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
