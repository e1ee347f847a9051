import type { RetrySettings } from '../../config/settings.js';
import { MAX_DELAY } from '../../util/duration.js';
import { PermanentError } from '../../util/errors.js';
import type { IncomingMessage } from '../delivery/incoming-message.js';
import { BadMessage } from '../delivery/bad-message.js';

/** How an attempt ended. A failure is `thrown: false` when the handler asked for it with `ctx.retry()`. */
export type AttemptResult =
  | { readonly kind: 'done' | 'requeued' | 'rejected' | 'abandoned' }
  | { readonly kind: 'failed'; readonly error: unknown; readonly thrown?: false; readonly delay?: number }
  /** A request that got no result. It is `faulty` unless the request was to blame, or its handler said no. */
  | { readonly kind: 'declined'; readonly faulty: boolean }
  | { readonly kind: 'parked'; readonly error: unknown; readonly reason: string };

/** What is to be done with a delivery. `attempts` is the number used up so far. */
export type Settlement = { readonly kind: 'ack' | 'leave' } | Requeue | Retry | GiveUp;

/** No further attempt is made. Without a parking queue, what would be parked is rejected. */
export interface GiveUp {
  readonly kind: 'park' | 'drop' | 'reject';
  readonly attempts: number;
  readonly reason: string;
  readonly error: unknown;
}

/** After `delay`, the message goes back to its queue: itself, or as a copy. */
export interface Requeue {
  readonly kind: 'requeue' | 'requeue-copy';
  readonly attempts: number;
  readonly delay: number;
}

/** `retry` sends a copy through the broker; `repeat` holds the delivery, and so keeps its place in the order. */
export interface Retry {
  readonly kind: 'retry' | 'retry-in-place';
  readonly attempts: number;
  readonly delay: number;
  /** Absent when nothing failed, as after `ctx.requeue()`. */
  readonly failure?: { readonly error: unknown };
  /** Present when the copy is made to count a suspected crash. */
  readonly crashCount?: number;
}

export interface DecisionContext {
  /** The attempt that has just ended, from 1. */
  readonly attempt: number;
  /** Whether the message has to keep its place among others. */
  readonly ordered: boolean;
  /** Whether the breaker has seen an outage, so that a failure says nothing about this message. */
  readonly outage: boolean;
  /** How long a requeued message is to wait. */
  readonly pause: number;
  /** From 0 to 1, for jitter. */
  readonly random: number;
}

const ACK: Settlement = { kind: 'ack' };

/** The whole policy: what becomes of a delivery after an attempt. Pure. */
export function decide(
  result: AttemptResult,
  incoming: IncomingMessage,
  circumstances: DecisionContext,
): Settlement {
  const { queue } = incoming;
  const { attempt, ordered, outage, pause, random } = circumstances;
  // A copy in a stream would be one more entry, which all of its readers get.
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
      // The open breaker already holds the message back, so it waits only if the handler says so.
      if (outage)
        return { kind: retryKind, attempts: attempt - 1, delay: result.delay ?? 0, failure: { error } };
      if (scheduled === undefined) return park('exhausted', error);
      return { kind: retryKind, attempts: attempt, delay: result.delay ?? scheduled, failure: { error } };
    }
  }
}

/** Whether a message that this outcome failed to settle is to run again where it is. */
export function canRunInPlace(settlement: Settlement): settlement is Retry | Requeue {
  return settlement.kind === 'retry' || settlement.kind === 'requeue-copy';
}

function needsCopyToRequeue({ queue, delivery, crashCount, redelivered }: IncomingMessage): boolean {
  // A message suspected of crashes has just cleared itself, which only a fresh copy can record.
  if (crashCount > 0) return true;
  // A quorum queue counts each return toward a limit that differs by version and policy. A copy starts from 0.
  if (queue.type === 'quorum') return (queue.deliveryLimit ?? -1) < 0;
  // A classic queue puts it first again, where it would block those behind it until it expires, if it ever does.
  return redelivered && queue.messageTtl === undefined && delivery.properties.expiration === undefined;
}

function delayAfter(attempt: number, { delays, jitter }: RetrySettings, random: number): number | undefined {
  const delay = delays[attempt - 1];
  if (delay === undefined || jitter === 0) return delay;
  // Two significant digits are at most two hops in the ladder.
  const jittered = Number((delay * (1 + jitter * (2 * random - 1))).toPrecision(2));
  return Math.min(Math.round(jittered), MAX_DELAY);
}
