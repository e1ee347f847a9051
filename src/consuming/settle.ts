import { messageOf } from '../message/errors.js';
import { Header } from '../message/headers.js';
import { sleep } from '../message/waiting.js';
import type { Parcel } from '../transport/transport.js';
import type { Arrival } from './arrival.js';
import { BadMessage } from './bad-message.js';
import { type ConsumerParts, failureOf } from './consumer-parts.js';
import { copyForRetry, copyTo, note } from './copy.js';
import type { Outcome } from './decide.js';
import { forward, forwardOnce } from './forward.js';

/**
 * The one place that settles a delivery. Resolves to whether the message is dealt with: if not, the broker still
 * has it. `leaving` cuts every pause short. Never rejects.
 */
export async function settle(
  arrival: Arrival,
  outcome: Outcome,
  parts: ConsumerParts,
  leaving: AbortSignal,
): Promise<boolean> {
  const { delivery, queue } = arrival;
  const { clock } = parts.transport;

  switch (outcome.kind) {
    case 'leave':
      return false;
    case 'repeat': {
      const { attempts, delay, failure } = outcome;
      if (failure)
        parts.report({ type: 'message.retried', ...failureOf(arrival, attempts, failure.error), delay });
      if (delay > 0) await sleep(clock, delay, leaving);
      return false;
    }
    case 'requeue':
      await sleep(clock, outcome.delay, leaving);
      delivery.requeue();
      return false;
    case 'reject':
      delivery.reject();
      return true;
    case 'ack':
      break;
    case 'retry': {
      const { attempts, delay, failure, returns } = outcome;
      const notes = { [Header.attempts]: attempts, [Header.returns]: returns };
      const copyAfter = (wait: number): Parcel => copyForRetry(arrival, notes, wait, parts);
      // A full queue makes no room while its consumer holds on, but the ladder can keep the copy until it has.
      const delays = delay === 0 ? [0, 1] : [delay];
      // A suspect's copy is only a count. If that cannot be written, the message is better run than held.
      const sent =
        returns === undefined
          ? forward(delays.map(copyAfter), arrival, parts, leaving)
          : forwardOnce(copyAfter(delay), parts);
      if (!(await sent)) return false;
      if (failure)
        parts.report({ type: 'message.retried', ...failureOf(arrival, attempts, failure.error), delay });
      break;
    }
    case 'park':
    case 'drop': {
      const { kind, attempts, reason, error } = outcome;
      const details = (error instanceof BadMessage && error.details) || [];
      const notes = {
        [Header.attempts]: attempts,
        [Header.reason]: note(messageOf(reason)),
        [Header.exceptionMessage]: note([messageOf(error), ...details].join('; ')),
        [Header.failedAt]: new Date(clock.now()).toISOString(),
      };
      if (
        kind === 'park' &&
        !(await forward([copyTo(queue.parkIn!, arrival, notes, parts)], arrival, parts, leaving))
      )
        return false;
      parts.report({
        type: kind === 'park' ? 'message.parked' : 'message.dropped',
        ...failureOf(arrival, attempts, error),
        reason,
      });
    }
  }
  delivery.ack();
  return true;
}
