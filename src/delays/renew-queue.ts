import { countIn, Header } from '../message/headers.js';
import type { OutgoingMessage } from '../message/message.js';
import { sleep } from '../message/waiting.js';
import { targetOf } from '../topology/delay-gates.js';
import { DUE_HEADER } from '../topology/delay-ladder.js';
import { waitsIn } from '../topology/delay-waits.js';
import { TARGET_HEADER } from '../topology/ladder-objects.js';
import { originOf } from '../topology/origin.js';
import type { Delivery, Parcel } from '../transport/transport.js';
import type { DelayTools } from './delay-tools.js';

/** A policy can lower the delivery limit, at which the broker drops a message or ends its wait. */
const MOST_RETURNS = 1;

/** For a message whose copy would be late or lose its place: as many as RabbitMQ's default limit, 20, safely allows. */
const MOST_RETURNS_IF_COSTLY = 15;

const DELIVERY_TIMEOUT = 1000;

export interface KeptQueue {
  readonly name: string;
  readonly role: 'wait' | 'parking' | 'other';
  /** Of a wait queue. */
  readonly ttl?: number;
}

/**
 * Makes a quorum queue count as used. Only a consumer does that: a declaration or a publish does not. The consumer
 * gets the first message, if there is one, and returns it. Each return counts toward the queue's delivery limit, so
 * a message that has been returned before is replaced by a confirmed copy.
 */
export async function renewQuorumQueue(tools: DelayTools, queue: KeptQueue): Promise<void> {
  const { transport, plan, stopping } = tools;
  const { consumers, messages } = await transport.inspect(queue.name, stopping);
  if (consumers > 0) return;

  let first: Delivery | undefined;
  const delivered = new AbortController();
  const onDelivery = (delivery: Delivery): void => {
    first ??= delivery;
    delivered.abort();
  };
  const subscription = await transport.consume({ queue: queue.name, prefetch: 1, onDelivery }, stopping);
  try {
    if (messages > 0) await sleep(transport.clock, DELIVERY_TIMEOUT, delivered.signal);
    await subscription.cancel();
    const copy = first && replacementOf(tools, queue, first);
    if (!copy) return;
    await transport.publish(copy, { timeout: plan().settings.publish.timeout });
    first?.ack();
    subscription.prepareToClose?.();
  } finally {
    await subscription.close();
  }
}

function replacementOf(tools: DelayTools, queue: KeptQueue, delivery: Delivery): Parcel | undefined {
  const { headers } = delivery.properties;
  const isCheap = queue.role === 'parking' || (queue.role === 'wait' && DUE_HEADER in headers);
  const returns = countIn(headers, 'x-delivery-count') ?? 0;
  if (returns < (isCheap ? MOST_RETURNS : MOST_RETURNS_IF_COSTLY)) return undefined;
  const route =
    queue.role === 'wait' ? restOfDelay(tools, queue, delivery) : { message: copyTo(queue, delivery) };
  return route && { ...route, bytes: delivery.content.length };
}

function restOfDelay(
  { transport, plan }: DelayTools,
  { ttl = 0 }: KeptQueue,
  delivery: Delivery,
): Omit<Parcel, 'bytes'> | undefined {
  const { content, properties } = delivery;
  const { headers } = properties;
  const label = headers[TARGET_HEADER];
  if (typeof label !== 'string') return undefined;
  // A message of an earlier release does not say when it is due, so it starts this wait again.
  const atMost = waitsIn(headers).reduce((sum, wait) => (wait <= ttl ? sum + wait : sum), 0);
  const left = (countIn(headers, DUE_HEADER) ?? Infinity) - transport.clock.now();
  const delay = Math.max(Math.min(Math.ceil(left / 1000) * 1000, atMost), 1);
  const mandatory = label.startsWith('unmatched.');
  const route = plan().ladder.route(
    { ...originOf(delivery, headers), mandatory, content, properties: { ...properties, userId: undefined } },
    targetOf(label),
    delay,
  );
  // Rounding must not add up over several copies.
  if (DUE_HEADER in headers) route.message.properties.headers[DUE_HEADER] = headers[DUE_HEADER];
  return route;
}

/** To the back of the same queue. */
function copyTo({ name }: KeptQueue, delivery: Delivery): OutgoingMessage {
  const { userId, headers: original, ...properties } = delivery.properties;
  const { CC, 'x-delivery-count': _, 'x-acquired-count': __, ...own } = original;
  const origin = originOf(delivery, original);
  const headers = {
    [Header.originalExchange]: origin.exchange,
    [Header.originalRoutingKey]: origin.routingKey,
    [Header.queue]: name,
    ...(CC !== undefined && { [Header.cc]: CC }),
    ...(userId !== undefined && { [Header.userId]: userId }),
    ...own,
  };
  const { content } = delivery;
  return { exchange: '', routingKey: name, mandatory: true, content, properties: { ...properties, headers } };
}
