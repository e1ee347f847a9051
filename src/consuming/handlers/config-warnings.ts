import ms from 'ms';
import type { ConsumeSettings } from '../../config/settings.js';
import { parseDuration } from '../../util/duration.js';
import type { QueuePlan } from '../../topology/plan.js';
import type { Handler } from './handler.js';

/** By default, RabbitMQ closes a channel that leaves a message unacknowledged for longer than this. */
const DEFAULT_CONSUMER_TIMEOUT = 30 * 60_000;

/** Returns a warning, with its fix, for each consumer setting that cannot work as intended. */
export function configWarnings(queue: QueuePlan, handler: Handler): string[] {
  return [...heldTooLong(queue, handler), ...breakerOutOfReach(queue.consume)];
}

function heldTooLong(queue: QueuePlan, { name, options }: Handler): string[] {
  const { rateLimit, breaker, retry, timeout, ack } = queue.consume;
  // One instance may hold every partition, and each has its own prefetch.
  const prefetch = queue.consume.prefetch * (queue.partitions ?? 1);
  if (ack === 'none') return [];
  const limit = Number(queue.arguments['x-consumer-timeout'] ?? DEFAULT_CONSUMER_TIMEOUT);
  const starts = Math.ceil(prefetch / (options.batch?.size ?? 1));
  const inPlace = options.orderBy !== undefined || queue.type === 'stream' || queue.partitions !== undefined;

  const holds: [cause: string, duration: number, fix: string][] = [
    ['rateLimit', rateLimit ? (starts * rateLimit.per) / rateLimit.max : 0, 'Lower prefetch'],
    // An open circuit breaker probes with one message at a time, even for a batch handler.
    ['breaker', breaker ? prefetch * breaker.pause : 0, 'Lower prefetch or breaker.pause'],
    [
      'retrying in place',
      inPlace ? retry.delays.reduce((sum, delay) => sum + delay, 0) : 0,
      'Shorten the retry delays',
    ],
    // Messages with the same order key never share a batch, so each can wait for a batch of its own.
    [
      'batch',
      (parseDuration(options.batch?.wait) ?? 0) * (inPlace ? queue.consume.prefetch : 1),
      'Lower batch.wait',
    ],
    ['timeout', timeout, 'Lower timeout'],
  ];
  return holds
    .filter(([, duration]) => duration >= limit)
    .map(
      ([cause, duration, fix]) =>
        `With ${cause}, ${name} can hold a message for ${ms(duration)}, but by default RabbitMQ requeues it after ` +
        `${ms(limit)}. ${fix}, or raise the broker's consumer_timeout`,
    );
}

function breakerOutOfReach({ breaker, rateLimit }: ConsumeSettings): string[] {
  if (!breaker || !rateLimit) return [];
  const starts = Math.ceil((breaker.within * rateLimit.max) / rateLimit.per);
  if (starts >= breaker.failures) return [];
  return [
    `The breaker needs ${breaker.failures} failures within ${ms(breaker.within)}, but rateLimit lets only ` +
      `${starts} start in that time. Lower breaker.failures, or raise breaker.within`,
  ];
}
