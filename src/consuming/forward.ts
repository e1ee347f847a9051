import { messageOf, RabbitError } from '../message/errors.js';
import { backoff, ignore, sleep } from '../message/waiting.js';
import type { Parcel } from '../transport/transport.js';
import type { Arrival } from './arrival.js';
import { type ConsumerParts, warn } from './consumer-parts.js';

/**
 * Publishes a copy until the broker confirms it, for as long as the original is ours. Each try takes the next of
 * `ways`, and after the last, the first again.
 */
export async function forward(
  ways: readonly Parcel[],
  arrival: Arrival,
  parts: ConsumerParts,
  leaving: AbortSignal,
): Promise<boolean> {
  const { transport } = parts;
  let hasWarned = false;
  const warnOnce = (error: unknown): void => {
    if (!hasWarned)
      warn(parts, arrival, `A failed message is held, since its copy was not accepted: ${messageOf(error)}`);
    hasWarned = true;
  };
  // A copy whose confirm is late is still on its way, and a second one would arrive as well.
  const waitsOn = (late: RabbitError): boolean => {
    warnOnce(late);
    return arrival.delivery.held && !leaving.aborted;
  };

  let firstError: unknown;
  for (let failures = 0; arrival.delivery.held;) {
    try {
      const { timeout } = parts.plan().settings.publish;
      await transport.publish(ways[failures % ways.length]!, { timeout, waitsOn });
      return true;
    } catch (error) {
      failures += 1;
      firstError ??= error;
      if (failures >= ways.length) warnOnce(firstError);
      await sleep(transport.clock, backoff(failures), leaving);
      if (leaving.aborted) break;
      const targetIsGone = error instanceof RabbitError && error.code === 'UNROUTABLE';
      if (targetIsGone) await transport.declare(arrival.queue.parking, leaving).catch(ignore);
    }
  }
  return false;
}

const COUNTING_TIMEOUT = 3000;

export function forwardOnce(copy: Parcel, { transport }: ConsumerParts): Promise<boolean> {
  return transport.publish(copy, { timeout: COUNTING_TIMEOUT }).then(
    () => true,
    () => false,
  );
}
