import type { QueueConfig, RabbitConfig } from 'nestjs-warren';
import type { Handler } from '../../src/consuming/handlers/handler.js';
import type { Program, Queue } from './program.js';

export const HANDLER_TIMEOUT = 200;

const NOT_FOR_STREAMS = ['deadLetter', 'messageTtl', 'maxLength', 'overflow', 'singleActiveConsumer'];

/** A queue of a program, after removing the options that the module would reject in combination. */
export interface NamedQueue extends Queue {
  /** The queue's configuration key, which is also its name on the broker. */
  readonly name: string;
  readonly prefetch: number;
  readonly concurrency: number;
}

export function resolveQueue(queue: Queue, name: string): NamedQueue {
  const type = queue.partitions ? 'quorum' : queue.type;
  const { prefetch = 20, concurrency = prefetch, batch, maxLength } = queue;
  const overflow = maxLength === undefined ? undefined : queue.overflow;
  return {
    ...queue,
    name,
    type,
    prefetch,
    concurrency: Math.min(concurrency, prefetch),
    batch: type === 'stream' && !queue.ordered ? undefined : batch && Math.min(batch, prefetch),
    autoDelete: type ? undefined : queue.autoDelete,
    atLeastOnce: type === 'quorum' && overflow !== 'drop-head' ? queue.atLeastOnce : undefined,
    overflow,
    ...(type === 'stream' && Object.fromEntries(NOT_FOR_STREAMS.map((option) => [option, undefined]))),
  };
}

export const parkingQueueOf = ({ name }: NamedQueue) => `${name}.dlq`;
export const deadLetterQueueOf = ({ name }: NamedQueue) => `${name}.dead`;

export function hasDeadLetterExchange({ deadLetter }: Queue) {
  return deadLetter === 'with key' || deadLetter === 'without key';
}

/** The exchange that a program publishes to has the program's `name`. */
export function configOf(
  name: string,
  queues: readonly NamedQueue[],
  { precision, live }: Program,
): RabbitConfig {
  const withExchange = queues.filter(hasDeadLetterExchange);
  return {
    shutdown: { timeout: HANDLER_TIMEOUT / 2 },
    delays: { precision },
    ...(live && { control: true, onMismatch: 'warn' }),
    exchanges: Object.fromEntries([name, ...withExchange.map(deadLetterQueueOf)].map((each) => [each, {}])),
    queues: Object.fromEntries([
      ...queues.map((queue) => [queue.name, queueConfigOf(queue, name)]),
      ...withExchange.map((queue) => [deadLetterQueueOf(queue), deadLetterConfigOf(queue)]),
    ]),
  };
}

/** The routing key differs from the queue's name, so a retried copy that wrongly uses that name is not routed. */
export const routingKeyTo = (queue?: NamedQueue) => (queue ? `to.${queue.name}` : 'to.all');
const routingKeysOf = (queue: NamedQueue) => [routingKeyTo(queue), routingKeyTo()];

function queueConfigOf(queue: NamedQueue, exchange: string): QueueConfig {
  const { messageTtl, maxLength, overflow, singleActiveConsumer, autoDelete, prefetch, concurrency } = queue;
  const deadLetter = {
    exchange: deadLetterQueueOf(queue),
    routingKey: queue.deadLetter === 'with key' ? 'dead' : undefined,
    strategy: queue.atLeastOnce && ('at-least-once' as const),
  };
  return {
    type: queue.type ?? 'classic',
    offset: queue.type === 'stream' ? 'first' : undefined,
    bindings: [{ exchange, routingKey: routingKeysOf(queue) }],
    deadLetter: queue.deadLetter === 'off' ? false : queue.deadLetter && deadLetter,
    messageTtl,
    maxLength,
    overflow,
    singleActiveConsumer,
    partitions: queue.partitions,
    autoDelete,
    prefetch,
    concurrency,
    parkIn: queue.noParking && false,
    retry: queue.retries?.length ? { delays: queue.retries } : false,
    breaker: queue.breaker && { ...queue.breaker, within: 1000, pause: 150 },
    ack: queue.manualAck && 'manual',
    timeout: HANDLER_TIMEOUT,
  };
}

function deadLetterConfigOf(queue: NamedQueue): QueueConfig {
  const routingKey = queue.deadLetter === 'with key' ? 'dead' : routingKeysOf(queue);
  return { bindings: [{ exchange: deadLetterQueueOf(queue), routingKey }] };
}

/** The key shared by messages that must be handled in order. Undefined if the queue has no ordering. */
export function orderKeyOf({ ordered, partitions, type }: Queue, key: string) {
  return ordered || partitions ? key : type === 'stream' ? 'the whole stream' : undefined;
}

export function handlerOptionsOf({ ordered, batch }: Queue): Handler['options'] {
  return {
    orderBy: ordered && (({ key }: { key: string }) => key),
    batch: batch === undefined ? undefined : { size: batch, wait: 30 },
  };
}
