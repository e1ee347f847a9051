import { copyForQueue } from '../message/message-copy.js';
import { readCountHeader, Header } from '../message/headers.js';
import type { OutgoingMessage } from '../message/message.js';
import { sleep } from '../util/async.js';
import { republishToQueue } from '../topology/republish-to-queue.js';
import { type DelayedRoute, DUE_HEADER } from '../topology/delay-ladder.js';
import { waitTtlsInHeaders } from '../topology/delay-digits.js';
import { deadLetterKeyOf, originalAddress } from '../topology/original-address.js';
import { isPartitionObject, queueOfPartition } from '../topology/partition-names.js';
import type { Plan } from '../topology/plan.js';
import type { Delivery } from '../transport/transport.js';
import type { DelayDependencies } from './dependencies.js';

/** How often a waiting or parked message is requeued before it is copied. A policy may set a low delivery limit. */
const MAX_REQUEUES = 1;

/** The requeue limit for a waiting message whose copy would be late. It is safely below RabbitMQ's default of 20. */
const MAX_REQUEUES_IF_LATE = 15;

/** The requeue limit in a queue with handlers. After 10 redeliveries a message can be parked as a poison message. */
const MAX_WORK_REQUEUES = 9;

const DELIVERY_TIMEOUT = 1000;

export interface RenewableQueue {
  readonly name: string;
  /** A `work` queue is one from the configuration. A `pass-through` queue holds no message longer than a second. */
  readonly role: 'wait' | 'parking' | 'work' | 'pass-through';
  /** The message TTL in milliseconds, if this is a wait queue. */
  readonly ttl?: number;
}

/**
 * Resets a quorum queue's expiry timer by briefly consuming from it; declaring or publishing does not reset it. That
 * requeues the first message and counts toward its delivery limit, so a message that has been requeued too often is
 * replaced by a confirmed copy. A non-empty queue is skipped unless `evenWithMessages` is set.
 *
 * Resolves to true if the first message is a delayed one whose copy would lose its `BCC` keys or restart its wait.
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
    // A cancel would let an instance that has just subscribed to a partition start behind the message held here.
    if (!isPartitionObject(queue.name)) await subscription.cancel();
    if (!first) return false;
    if (requeueCount(first) >= maxRequeues(deps.plan(), queue, first)) {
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

function maxRequeues(plan: Plan, { name, role }: RenewableQueue, { properties }: Delivery): number {
  if (role === 'pass-through') return Infinity;
  if (role === 'parking') return MAX_REQUEUES;
  if (role === 'wait') return DUE_HEADER in properties.headers ? MAX_REQUEUES : MAX_REQUEUES_IF_LATE;
  // Renewals use at most half of a configured delivery limit, leaving the rest for the queue's consumers.
  const limit = plan.routing.queues.get(queueOfPartition(name))?.deliveryLimit ?? -1;
  return limit < 0 ? MAX_WORK_REQUEUES : Math.min(Math.floor(limit / 2), MAX_WORK_REQUEUES);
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

  const name = queueOfPartition(queue.name);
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
  const { exchange, routingKey, content, properties, encodedProperties } = delivery;
  const { headers } = properties;
  const waitsAhead = waitTtlsInHeaders(headers).filter((wait) => wait <= ttl);
  const remainingWaits = waitsAhead.reduce((sum, wait) => sum + wait, 0);
  // A message requeued this often has no due time, or its copies were refused. It restarts its current wait, which
  // needs no new queue.
  const due =
    requeueCount(delivery) < MAX_REQUEUES_IF_LATE ? readCountHeader(headers, DUE_HEADER) : undefined;
  const left = (due ?? Infinity) - transport.clock.now();
  const delay = Math.max(Math.min(Math.ceil(left / 1000) * 1000, remainingWaits), 1);
  return plan().ladder.resume(
    { exchange, routingKey, mandatory: true, content, properties, encodedProperties },
    delay,
  );
}

/** Copies a parked message for the same queue. It adds no queue header, which would read as where it failed. */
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
  const { content, encodedProperties } = delivery;
  return {
    exchange: '',
    routingKey: name,
    mandatory: true,
    content,
    encodedProperties,
    properties: { ...properties, headers },
  };
}
