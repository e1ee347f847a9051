import type { RetrySettings } from '../../config/settings.js';
import { MAX_DELAY } from '../../util/duration.js';
import { PermanentError } from '../../util/errors.js';
import type { IncomingMessage } from '../delivery/incoming-message.js';
import { BadMessage } from '../delivery/bad-message.js';
import { NotReadyError } from '../delivery/not-ready-error.js';

/** How an attempt ended. A failure has `thrown: false` if the handler asked for it with `ctx.retry()`. */
export type AttemptResult =
  | { readonly kind: 'done' | 'requeued' | 'rejected' | 'abandoned' }
  | { readonly kind: 'failed'; readonly error: unknown; readonly thrown?: false; readonly delay?: number }
  /** An RPC request that got no result. `faulty` is false if the request was invalid or its handler refused it. */
  | { readonly kind: 'declined'; readonly faulty: boolean }
  | { readonly kind: 'parked'; readonly error: unknown; readonly reason: string };

/** What to do with a delivery after an attempt. `attempts` is how many the message has used so far. */
export type Settlement = { readonly kind: 'ack' | 'leave' } | Requeue | Retry | GiveUp;

/** The message gets no more attempts. If the queue has no parking queue, `park` rejects the message instead. */
export interface GiveUp {
  readonly kind: 'park' | 'drop' | 'reject';
  readonly attempts: number;
  readonly reason: string;
  readonly error: unknown;
}

/** After `delay`, the message returns to its queue, either by a broker requeue or as a republished copy. */
export interface Requeue {
  readonly kind: 'requeue' | 'requeue-copy';
  readonly attempts: number;
  readonly delay: number;
}

/** `retry` republishes a copy. `retry-in-place` keeps the delivery unacknowledged, which preserves message order. */
export interface Retry {
  readonly kind: 'retry' | 'retry-in-place';
  readonly attempts: number;
  readonly delay: number;
  /** The error that caused the retry. Absent when nothing failed, as after `ctx.requeue()`. */
  readonly failure?: { readonly error: unknown };
  /** Present when the message is republished only to record its crash count. */
  readonly crashCount?: number;
}

export interface DecisionContext {
  /** The number of the attempt that has just ended, starting at 1. */
  readonly attempt: number;
  /** Whether the message must stay in order with other messages. */
  readonly ordered: boolean;
  /** Whether the circuit breaker has detected an outage, in which case a failure is not this message's fault. */
  readonly outage: boolean;
  /** How many milliseconds a requeued message waits before it returns to its queue. */
  readonly pause: number;
  /** A random number from 0 to 1, for the jitter of retry delays. */
  readonly random: number;
}

const ACK: Settlement = { kind: 'ack' };

/**
 * Decides whether a message is acknowledged, retried, requeued, rejected or parked after an attempt. A pure function.
 */
export function decide(
  result: AttemptResult,
  incoming: IncomingMessage,
  circumstances: DecisionContext,
): Settlement {
  const { queue } = incoming;
  const { attempt, ordered, outage, pause, random } = circumstances;
  // Stream messages are retried in place, because a republished copy would go to every reader of the stream.
  const inPlace = ordered || queue.type === 'stream';
  const retryKind = inPlace ? 'retry-in-place' : 'retry';
  const brokerHoldsIt = queue.consume.ack !== 'none';
  const park = (reason: string, error: unknown): GiveUp => ({
    kind: queue.perInstance ? 'drop' : 'park',
    attempts: attempt,
    reason,
    error,
  });

  switch (result.kind) {
    case 'done':
    case 'declined':
      return ACK;
    case 'abandoned':
      return { kind: 'leave' };
    case 'parked':
      return park(result.reason, result.error);
    case 'rejected': {
      const parked = park('rejected', 'the handler called ctx.reject()');
      return queue.deadLetter && brokerHoldsIt ? { ...parked, kind: 'reject' } : parked;
    }
    case 'requeued': {
      const requeue = needsCopyToRequeue(incoming) ? 'requeue-copy' : 'requeue';
      return { kind: brokerHoldsIt && !inPlace ? requeue : retryKind, attempts: attempt - 1, delay: pause };
    }
    case 'failed': {
      const { error } = result;
      if (error instanceof PermanentError)
        return park(error instanceof BadMessage ? error.reason : 'permanent', error);
      if (queue.perInstance) return park('failed', error);
      const scheduled = delayAfter(attempt, queue.consume.retry, random);
      if (error instanceof NotReadyError) {
        if (scheduled === undefined) return park(error.reason, error);
        return { kind: 'retry', attempts: attempt, delay: scheduled, failure: { error } };
      }
      // In an outage no attempt is used, and the open breaker delays the message, so only `ctx.retry(delay)` adds a
      // wait.
      if (outage)
        return { kind: retryKind, attempts: attempt - 1, delay: result.delay ?? 0, failure: { error } };
      if (scheduled === undefined) return park('exhausted', error);
      return { kind: retryKind, attempts: attempt, delay: result.delay ?? scheduled, failure: { error } };
    }
  }
}

/** Whether the message runs again in place if the broker refuses the copy that this settlement publishes. */
export function canRunInPlace(settlement: Settlement): settlement is Retry | Requeue {
  return settlement.kind === 'retry' || settlement.kind === 'requeue-copy';
}

function needsCopyToRequeue({ queue, delivery, crashCount, redelivered }: IncomingMessage): boolean {
  // A crash suspect has just run without crashing, and only a new copy can reset its crash count.
  if (crashCount > 0) return true;
  // A quorum queue counts each requeue toward a delivery limit that varies by version and policy. A copy starts at 0.
  if (queue.type === 'quorum') return (queue.deliveryLimit ?? -1) < 0;
  // A classic queue requeues at the front, where the message would block the others unless a TTL removes it.
  return redelivered && queue.messageTtl === undefined && delivery.properties.expiration === undefined;
}

function delayAfter(attempt: number, { delays, jitter }: RetrySettings, random: number): number | undefined {
  const delay = delays[attempt - 1];
  if (delay === undefined || jitter === 0) return delay;
  // Round to two significant digits, so that the delay takes at most two hops in the delay ladder.
  const jittered = Number((delay * (1 + jitter * (2 * random - 1))).toPrecision(2));
  return Math.min(Math.round(jittered), MAX_DELAY);
}
