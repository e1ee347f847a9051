import type { Clock } from '../message/clock.js';
import { countIn } from '../message/headers.js';
import { sleep } from '../message/waiting.js';
import type { Arrival } from './arrival.js';
import type { Outcome } from './decide.js';
import { Workload } from './workload.js';

/** A message that comes back unsettled this often in a row is parked. */
const MOST_RETURNS = 5;

/** From this many returns on, suspects run one at a time. */
const SUSPECT_FROM = 2;

const HEAD_START = 1000;

/**
 * Stops a message that kills the process each time, and spares those that were prefetched with it.
 *
 * A dead process can write nothing down, so the next one does: before it runs a redelivered message, it sends it
 * to the back of the queue with a count. Suspects then run one at a time, so after a further crash the first of
 * them is the culprit. That one is held back, and the others finish before it comes again.
 */
export class CrashGuard {
  /** A crash makes a fresh process. One that has given messages back itself takes redeliveries for its own. */
  private fresh = true;
  private foundCulprit = false;
  /** The originals whose copies are on their way. */
  private readonly counting = new Workload();

  constructor(private readonly clock: Clock) {}

  gaveBack(): void {
    this.fresh = false;
  }

  mustCount(arrival: Arrival): boolean {
    return arrival.delivery.redelivered && this.fresh && needsCounting(arrival);
  }

  /** Replaces the message with a counted copy, or parks it. False if neither could be done. */
  async count(arrival: Arrival, settle: (outcome: Outcome) => Promise<boolean>): Promise<boolean> {
    this.counting.add();
    try {
      for (const outcome of this.outcomesFor(arrival)) if (await settle(outcome)) return true;
      return false;
    } finally {
      this.counting.remove();
    }
  }

  /**
   * A copy can arrive before its confirm. If it killed the process then, the originals would come back beside their
   * copies, and double at each crash. So it waits for their acks, and for the turn that writes them to the socket.
   */
  async originalsAcked(leaving: AbortSignal): Promise<void> {
    await this.counting.empty();
    await sleep(this.clock, 0, leaving);
  }

  private outcomesFor(arrival: Arrival): readonly Outcome[] {
    const { attempts } = arrival;
    const returns = arrival.returns + 1;
    if (returns >= MOST_RETURNS) {
      const error = `it came back unsettled ${returns} times in a row, so it probably kills the process that handles it`;
      return [{ kind: 'park', attempts, reason: 'crashed', error }];
    }
    const atOnce: Outcome = { kind: 'retry', attempts, returns, delay: 0 };
    if (returns < SUSPECT_FROM || this.foundCulprit) return [atOnce];
    this.foundCulprit = true;
    return [{ ...atOnce, delay: HEAD_START }, atOnce];
  }
}

/** For a counted message that goes back at an orderly stop. Otherwise enough deployments would park it. */
export function acquittal({ attempts }: Arrival): Outcome {
  return { kind: 'retry', attempts, returns: 0, delay: 0 };
}

export function isSuspect({ returns }: Arrival): boolean {
  return returns >= SUSPECT_FROM;
}

function needsCounting({ queue, delivery, returns }: Arrival): boolean {
  // Without acks, a crash takes the message with it.
  if (queue.consume.ack === 'none') return false;
  // These would lose their order, die with the process anyway, or have a limit of the user's own.
  if (queue.singleActiveConsumer || queue.exclusive || queue.deliveryLimit !== undefined) return false;
  // A quorum queue counts by itself, so a first return, which is nearly always harmless, can keep its place.
  return (
    queue.type !== 'quorum' ||
    returns > 0 ||
    (countIn(delivery.properties.headers, 'x-delivery-count') ?? 0) > 1
  );
}
