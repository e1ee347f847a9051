import type { QueueInput, RetryInput } from './schema.js';
import type { ConsumeSettings, RetrySettings } from './settings.js';

export const DEFAULT_PREFETCH = 20;

export function resolveConsume(queue: QueueInput): ConsumeSettings {
  const { prefetch = DEFAULT_PREFETCH, rateLimit, breaker } = queue;
  return {
    prefetch,
    concurrency: queue.concurrency ?? prefetch,
    ack: queue.ack ?? 'auto',
    retry: resolveRetry(queue.retry),
    timeout: queue.timeout ?? 15 * 60_000,
    contentType: queue.contentType ?? 'application/json',
    offset: queue.offset ?? 'next',
    stackTrace: queue.stackTrace ?? true,
    ...(rateLimit && { rateLimit }),
    ...(breaker && { breaker }),
  };
}

function resolveRetry(retry: RetryInput | false = { delays: [1000, 5000, 30_000] }): RetrySettings {
  if (retry === false) return { delays: [], jitter: 0 };
  const { attempts = 4, initial = 1000, multiplier = 2, jitter = 0 } = retry;
  const max = retry.max ?? Math.max(initial, 5 * 60_000);
  // An initial delay of 0 is a special case: the power can overflow to Infinity, and 0 * Infinity is NaN.
  const backoff = (_: unknown, failures: number): number =>
    initial === 0 ? 0 : Math.round(Math.min(max, initial * multiplier ** failures));
  return {
    delays: retry.delays ?? Array.from({ length: attempts - 1 }, backoff),
    jitter: jitter === true ? 0.2 : Number(jitter),
  };
}
