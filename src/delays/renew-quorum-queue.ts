import { copyForQueue } from '../message/message-copy.js';
import { readCountHeader, Header } from '../message/headers.js';
import type { OutgoingMessage } from '../message/message.js';
import { sleep } from '../util/async.js';
import { republishToQueue } from '../topology/republish-to-queue.js';
import { type DelayedRoute, DUE_HEADER } from '../topology/delay-ladder.js';
import { waitTtlsInHeaders } from '../topology/delay-digits.js';
import { deadLetterKeyOf, originalAddress } from '../topology/original-address.js';
import type { Delivery } from '../transport/transport.js';
import type { DelayDependencies } from './dependencies.js';

/** A policy can lower the delivery limit, at which the broker drops a message or ends its wait. */
const MAX_REQUEUES = 1;

/** For a waiting message whose copy would be late: as many as RabbitMQ's default limit, 20, safely allows. */
const MAX_REQUEUES_WITHOUT_DUE_TIME = 15;

/** In a queue that handlers consume. After 10, a message can be parked as one that kills the process. */
const MAX_REQUEUES_IN_WORK_QUEUE = 9;

const DELIVERY_TIMEOUT = 1000;

export interface RenewableQueue {
  readonly name: string;
  /** A `work` queue is one of the configuration. A `passing` one keeps no message for more than a second. */
  readonly role: 'wait' | 'parking' | 'work' | 'pass-through';
  /** Of a wait queue. */
  readonly ttl?: number;
}

/**
 * Makes a quorum queue count as used. Only a consumer does that: a declaration or a publish does not. The consumer
 * gets the first message, if there is one, and returns it. Each return counts toward the queue's delivery limit, so
 * a message that has been returned too often is replaced by a confirmed copy.
 *
 * A queue that has messages is left alone unless `evenWithMessages` is set. Resolves to true if the first message is a
 * waiting one that a copy would harm, by dropping its `BCC` keys or starting its wait again.
 */
export async function renewQuorumQueue(
  deps: DelayDependencies,
  queue: RenewableQueue,
  evenWithMessages: boolean,
): Promise<boolean> {
  const { transport, stopSignal } = deps;
  const { consumers, messages } = await transport.inspect(queue.name, stopSignal);
  if (consumers > 0 || (messages > 0 && !evenWithMessages)) return false;

  let first: Delivery | undefined;
  const delivered = new AbortController();
  const onDelivery = (delivery: Delivery): void => {
    first ??= delivery;
    delivered.abort();
  };
  const subscription = await transport.consume({ queue: queue.name, prefetch: 1, onDelivery }, stopSignal);
  try {
    if (messages > 0) await sleep(transport.clock, DELIVERY_TIMEOUT, delivered.signal);
    await subscription.cancel();
    if (!first) return false;
    if (requeueCount(first) >= maxRequeues(deps, queue, first)) {
      await publishCopy(deps, queue, first);
      first.ack();
      subscription.prepareToClose?.();
    }
    return queue.role === 'wait' && !(DUE_HEADER in first.properties.headers);
  } finally {
    await subscription.close();
  }
}

function requeueCount({ properties }: Delivery): number {
  return readCountHeader(properties.headers, 'x-delivery-count') ?? 0;
}

function maxRequeues(
  { plan }: DelayDependencies,
  { name, role }: RenewableQueue,
  { properties }: Delivery,
): number {
  if (role === 'pass-through') return Infinity;
  if (role === 'parking') return MAX_REQUEUES;
  if (role === 'wait') return DUE_HEADER in properties.headers ? MAX_REQUEUES : MAX_REQUEUES_WITHOUT_DUE_TIME;
  // Half of a stated limit is left to the queue's consumers.
  const limit = plan().routing.queues.get(name)?.deliveryLimit ?? -1;
  return limit < 0 ? MAX_REQUEUES_IN_WORK_QUEUE : Math.min(Math.floor(limit / 2), MAX_REQUEUES_IN_WORK_QUEUE);
}

async function publishCopy(
  deps: DelayDependencies,
  queue: RenewableQueue,
  delivery: Delivery,
): Promise<void> {
  const { transport, plan } = deps;
  const { timeout } = plan().settings.publish;
  const publish = (route: DelayedRoute, onWrite?: () => void): Promise<void> =>
    transport.publish({ ...route, bytes: delivery.content.length }, { timeout, onWrite });
  if (queue.role === 'wait') return publish(routeRemainingDelay(deps, queue, delivery));
  if (queue.role === 'parking') return publish({ message: copyOfParkedMessage(queue, delivery), needs: [] });

  const { name } = queue;
  const { headers } = delivery.properties;
  const deadLetterKey = deadLetterKeyOf(delivery, headers, name);
  const source = { ...originalAddress(delivery, headers), queue: name, deadLetterKey };
  const isRetry = headers[Header.queue] === name && headers[Header.reason] === undefined;
  const notes = isRetry ? { [Header.attempts]: readCountHeader(headers, Header.attempts) ?? 0 } : {};
  const { message } = copyForQueue(name, delivery, source, notes, transport.frameBytes);
  await republishToQueue(plan(), message, deadLetterKey, publish);
}

function routeRemainingDelay(
  { transport, plan }: DelayDependencies,
  { ttl = 0 }: RenewableQueue,
  delivery: Delivery,
): DelayedRoute {
  const { exchange, routingKey, content, properties } = delivery;
  const { headers } = properties;
  const remainingWaits = waitTtlsInHeaders(headers).reduce(
    (sum, wait) => (wait <= ttl ? sum + wait : sum),
    0,
  );
  // After so many returns, its copies have been refused, or it does not say when it is due. It starts this wait
  // again, which needs no new queue.
  const due =
    requeueCount(delivery) < MAX_REQUEUES_WITHOUT_DUE_TIME ? readCountHeader(headers, DUE_HEADER) : undefined;
  const left = (due ?? Infinity) - transport.clock.now();
  const delay = Math.max(Math.min(Math.ceil(left / 1000) * 1000, remainingWaits), 1);
  return plan().ladder.resume({ exchange, routingKey, mandatory: true, content, properties }, delay);
}

/** To the back of the same queue. It names no queue, since a listing takes that for the one where it failed. */
function copyOfParkedMessage({ name }: RenewableQueue, delivery: Delivery): OutgoingMessage {
  const { userId, headers: original, ...properties } = delivery.properties;
  const { CC, 'x-delivery-count': _, 'x-acquired-count': __, ...own } = original;
  const origin = originalAddress(delivery, original);
  const headers = {
    [Header.originalExchange]: origin.exchange,
    [Header.originalRoutingKey]: origin.routingKey,
    ...(CC !== undefined && { [Header.cc]: CC }),
    ...(userId !== undefined && { [Header.userId]: userId }),
    ...own,
  };
  const { content } = delivery;
  return { exchange: '', routingKey: name, mandatory: true, content, properties: { ...properties, headers } };
}
