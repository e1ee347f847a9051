// Span and attribute names follow OpenTelemetry's semantic conventions 1.44 for messaging and RabbitMQ.
import type { Attributes } from '@opentelemetry/api';
import type { BadMessage } from '../consuming/delivery/bad-message.js';
import type { RabbitContext } from '../consuming/handlers/rabbit-context.js';
import type { MessageProperties, OutgoingMessage } from '../message/message.js';
import { RabbitError, RpcError } from '../util/errors.js';

export const SCOPE = 'nestjs-warren';
const SYSTEM = { 'messaging.system': 'rabbitmq' };
export const ERROR_TYPE = 'error.type';

/** The built-in reasons for parking. Free text from a handler is reported as `requested`, to bound metric cardinality. */
const KNOWN_REASONS = {
  exhausted: true,
  permanent: true,
  unsettled: true,
  rejected: true,
  crashed: true,
  failed: true,
  undecodable: true,
  invalid: true,
  forbidden: true,
  unhandled: true,
  'no-message-id': true,
  'saga-not-found': true,
} satisfies Record<BadMessage['reason'], true> & Record<string, true>;

/** The span name and attributes of one publish, or of one attempt to handle a message. */
export interface Operation {
  readonly name: string;
  /** Attributes for both spans and metrics. They omit the routing key, which may contain ids and so is unbounded. */
  readonly commonAttributes: Attributes;
  /** Attributes for the span only. They override `commonAttributes`. */
  readonly spanAttributes: Attributes;
}

/** The type `create` is for a message in a transaction or the outbox, which is only sent after the commit. */
export function publishOperation(
  { exchange, routingKey, properties }: OutgoingMessage,
  type: 'send' | 'create',
): Operation {
  const destination = destinationOf(exchange, routingKey);
  const name = type === 'send' ? 'publish' : 'create';
  return {
    name: `${name} ${destination}`,
    commonAttributes: operationAttributes(name, type, exchange || destination),
    spanAttributes: messageAttributes(destination, routingKey, properties),
  };
}

export function processOperation({
  exchange,
  routingKey,
  queue,
  properties,
  attempt,
}: RabbitContext): Operation {
  const destination = destinationOf(exchange, routingKey, queue === routingKey ? '' : queue);
  return {
    name: `process ${destination}`,
    commonAttributes: operationAttributes('process', 'process', queue),
    spanAttributes: { ...messageAttributes(destination, routingKey, properties), 'warren.attempt': attempt },
  };
}

export function queueAttributes({ queue }: { queue: string }): Attributes {
  return { ...SYSTEM, 'warren.queue': queue };
}

export function reasonAttributes(event: { queue: string; reason: string }): Attributes {
  const reason = Object.hasOwn(KNOWN_REASONS, event.reason) ? event.reason : 'requested';
  return { ...queueAttributes(event), 'warren.reason': reason };
}

/** Splits a broker node's `host:port` into OpenTelemetry's server attributes. */
export function serverAttributes(node: string): Attributes {
  const colon = node.lastIndexOf(':');
  return {
    'server.address': node.slice(0, colon).replace(/^\[|\]$/g, ''),
    'server.port': Number(node.slice(colon + 1)),
  };
}

/** Returns the `error.type` attribute, or undefined for a call that its caller aborted, which is not a failure. */
export function errorTypeOf(error: unknown): string | undefined {
  if (error instanceof RabbitError) return error.code === 'ABORTED' ? undefined : error.code;
  if (error instanceof RpcError) return error.code;
  if (!(error instanceof Error)) return '_OTHER';
  return error.name === 'Error' ? error.constructor.name : error.name;
}

function destinationOf(...parts: string[]): string {
  return parts.filter((part) => part !== '').join(':') || 'amq.default';
}

function operationAttributes(name: string, type: string, destination: string): Attributes {
  return {
    ...SYSTEM,
    'messaging.operation.name': name,
    'messaging.operation.type': type,
    'messaging.destination.name': destination,
  };
}

function messageAttributes(
  destination: string,
  routingKey: string,
  properties: MessageProperties,
): Attributes {
  return {
    'messaging.destination.name': destination,
    'messaging.rabbitmq.destination.routing_key': routingKey || undefined,
    'messaging.message.id': properties.messageId,
    'messaging.message.conversation_id': properties.correlationId,
  };
}
