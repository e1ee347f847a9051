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
import { isLadderExchange } from '../topology/delay-ladder.js';
import { waitTtlsInHeaders } from '../topology/delay-digits.js';
import { TARGET_HEADER } from '../topology/delay-ladder-objects.js';
import type { Plan } from '../topology/plan.js';
import { matchesTopic, wordsOf } from '../topology/topic-pattern.js';
import { cloneMessage } from './model/stored-message.js';

/** A message as a test sees it. Exchanges and queues have their keys in the configuration, where they have one. */
export interface MemoryMessage<Payload = unknown> {
  /** As first published, also after a delay, a retry or parking. `''` for a message sent to a queue. */
  readonly exchange: string;
  /** For a message sent to a queue, that queue. */
  readonly routingKey: string;
  /** Decoded as for a handler. Where that fails, it is the bytes. */
  readonly payload: Payload;
  readonly content: Buffer;
  readonly messageId: string | undefined;
  readonly headers: MessageHeaders;
  readonly properties: MessageProperties;
}

export interface PublishedMessage<Payload = unknown> extends MemoryMessage<Payload> {
  /** In milliseconds, from `delay` or `deliverAt`; otherwise 0. */
  readonly delay: number;
}

/** A message has to match all that is stated. A contract is a filter too, for its own address. */
export interface PublishedFilter {
  readonly exchange?: string;
  /** A topic pattern, such as `order.*`. */
  readonly routingKey?: string;
  /** For messages sent to this queue with `send()`. */
  readonly queue?: string;
}

type Addressed = Omit<OutgoingMessage, 'mandatory'>;

/** False for what the module sends by itself: the copies for retries and parking, what it relays from a gate, and RPC replies. */
export function isFromUser(message: Addressed): boolean {
  const { headers } = message.properties;
  const isRelayed = TARGET_HEADER in headers && !isLadderExchange(message.exchange);
  return !isDirectReply(message) && !isRelayed && headers[Header.queue] === undefined;
}

/** `app` lends its keys and its codecs. */
export function toMemoryMessage(message: Addressed, app: Runtime, assumedType = JSON_TYPE): MemoryMessage {
  const { content, properties } = cloneMessage(message);
  const { headers, messageId } = properties;
  const wasRerouted = message.exchange === '' ? Header.queue in headers : isLadderExchange(message.exchange);
  const original = (header: string, otherwise: string): string =>
    wasRerouted && typeof headers[header] === 'string' ? headers[header] : otherwise;
  const exchange = original(Header.originalExchange, message.exchange);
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

/** As the caller gave it, without what the delay ladder adds. */
export function toPublishedMessage(message: Addressed, app: Runtime): PublishedMessage {
  const view = toMemoryMessage(message, app);
  if (!isLadderExchange(message.exchange)) return { ...view, delay: 0 };
  const headers = withoutDeliveryHistory(view.headers);
  delete headers[Header.originalExchange];
  delete headers[Header.originalRoutingKey];
  const delay = waitTtlsInHeaders(view.headers).reduce((sum, wait) => sum + wait, 0);
  return { ...view, headers, properties: { ...view.properties, headers }, delay };
}

export function matchesFilter(
  { exchange, routingKey }: MemoryMessage,
  filter: PublishedFilter,
  plan: Plan,
): boolean {
  const wanted = (given: string | undefined, test: (given: string) => boolean): boolean =>
    given === undefined || test(given);
  return (
    wanted(filter.exchange, (name) => [name, keyOf(plan.exchanges, name)].includes(exchange)) &&
    wanted(
      filter.queue,
      (name) => exchange === '' && [name, keyOf(plan.queues, name)].includes(routingKey),
    ) &&
    wanted(filter.routingKey, (pattern) => matchesTopic(wordsOf(pattern), wordsOf(routingKey)))
  );
}

/** A misspelt filter would match everything, and the test would pass for the wrong reason. */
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
