import { JSON_TYPE } from '../message/codecs.js';
import { isContract } from '../message/contract.js';
import { isPlainObject } from '../message/header-table.js';
import { Header, withoutDeliveryHistory } from '../message/headers.js';
import {
  isDirectReply,
  type Message,
  type MessageHeaders,
  type MessageProperties,
  type OutgoingMessage,
} from '../message/message.js';
import type { Runtime } from '../runtime/runtime.js';
import { waitTtlsInHeaders } from '../topology/delay-digits.js';
import { isLadderExchange } from '../topology/delay-ladder.js';
import { TARGET_HEADER } from '../topology/delay-ladder-objects.js';
import { exchangeBeforeMigration } from '../topology/original-address.js';
import type { Plan } from '../topology/plan.js';
import { matchesTopic, wordsOf } from '../topology/topic-pattern.js';
import { cloneMessage } from './model/stored-message.js';

/** A message returned by `MemoryBroker`. Exchanges and queues are shown by their configuration key, if they have one. */
export interface MemoryMessage<Payload = unknown> {
  /** The original exchange, even after a delay, a retry or parking. It is `''` for a message sent to a queue. */
  readonly exchange: string;
  /** The original routing key. For a message sent directly to a queue, it is that queue. */
  readonly routingKey: string;
  /** The body, decoded as it would be for a handler. If decoding fails, it is the raw bytes. */
  readonly payload: Payload;
  readonly content: Buffer;
  readonly messageId: string | undefined;
  readonly headers: MessageHeaders;
  readonly properties: MessageProperties;
}

export interface PublishedMessage<Payload = unknown> extends MemoryMessage<Payload> {
  /** The delay from the `delay` or `deliverAt` option, in milliseconds, or 0 if there was none. */
  readonly delay: number;
}

/** Selects the messages that match every given field. A contract works too, and matches its exchange and routing key. */
export interface PublishedFilter {
  readonly exchange?: string;
  /** A topic pattern, such as `order.*`. */
  readonly routingKey?: string;
  /** Matches the messages that were sent directly to this queue with `send()`. */
  readonly queue?: string;
}

type Addressed = Omit<OutgoingMessage, 'mandatory'>;

/** False for the package's own publishes: retry and parking copies, relayed delayed messages, and RPC replies. */
export function isFromUser(message: Addressed): boolean {
  const { headers } = message.properties;
  const isRelayed = TARGET_HEADER in headers && !isLadderExchange(message.exchange);
  return !isDirectReply(message) && !isRelayed && headers[Header.queue] === undefined;
}

/** Converts a message for a test's assertions, using the configuration keys and the codecs of `app`. */
export function toMemoryMessage(message: Addressed, app: Runtime, assumedType = JSON_TYPE): MemoryMessage {
  const { content, properties } = cloneMessage(message);
  const { headers, messageId } = properties;
  const arrivedBy = exchangeBeforeMigration(message.exchange, headers);
  const wasRerouted = arrivedBy === '' ? Header.queue in headers : isLadderExchange(arrivedBy);
  const original = (header: string, otherwise: string): string =>
    wasRerouted && typeof headers[header] === 'string' ? headers[header] : otherwise;
  const exchange = original(Header.originalExchange, arrivedBy);
  const routingKey = original(Header.originalRoutingKey, message.routingKey);
  return {
    exchange: keyOf(app.plan.exchanges, exchange),
    routingKey: exchange === '' ? keyOf(app.plan.queues, routingKey) : routingKey,
    payload: decode({ content, properties }, app, assumedType),
    content,
    messageId,
    headers,
    properties,
  };
}

/** Shows a message as its caller published it, without the headers that delayed delivery adds. */
export function toPublishedMessage(message: Addressed, app: Runtime): PublishedMessage {
  const view = toMemoryMessage(message, app);
  if (!isLadderExchange(message.exchange)) return { ...view, delay: 0 };
  const headers = withoutDeliveryHistory(view.headers);
  delete headers[Header.originalExchange];
  delete headers[Header.originalRoutingKey];
  const delay = waitTtlsInHeaders(view.headers).reduce((sum, wait) => sum + wait, 0);
  return { ...view, headers, properties: { ...view.properties, headers }, delay };
}

export function matchesFilter(message: MemoryMessage, filter: PublishedFilter, plan: Plan): boolean {
  const { exchange, queue, routingKey } = filter;
  const isExchange = (name: string): boolean =>
    [name, keyOf(plan.exchanges, name)].includes(message.exchange);
  const isQueue = (name: string): boolean => [name, keyOf(plan.queues, name)].includes(message.routingKey);
  return (
    (exchange === undefined || isExchange(exchange)) &&
    (queue === undefined || (message.exchange === '' && isQueue(queue))) &&
    (routingKey === undefined || matchesTopic(wordsOf(routingKey), wordsOf(message.routingKey)))
  );
}

/** Rejects unknown filter keys: a misspelt filter would match everything, and a test would pass by mistake. */
export function checkFilter(filter: PublishedFilter): PublishedFilter {
  if (isContract(filter)) return { exchange: filter.exchange, routingKey: filter.routingKey };
  const isValid = ([key, value]: [string, unknown]): boolean =>
    ['exchange', 'routingKey', 'queue'].includes(key) && (value === undefined || typeof value === 'string');
  if (isPlainObject(filter) && Object.entries(filter).every(isValid)) return filter;
  throw new TypeError(
    'MemoryBroker: a filter is a contract, or an object with any of the strings exchange, routingKey and queue.',
  );
}

function keyOf(byKey: ReadonlyMap<string, { readonly name: string }>, name: string): string {
  for (const [key, value] of byKey) if (value.name === name) return key;
  return name;
}

function decode(message: Message, app: Runtime, assumedType: string): unknown {
  try {
    return app.consumerDependencies.codecs.decode(message, assumedType);
  } catch {
    return message.content;
  }
}
