import type { IncomingMessage } from '../delivery/incoming-message.js';
import { type ConsumerDependencies, reportWarning } from '../consumer-dependencies.js';
import { describeMessage, messageIdentity, setBounded } from '../delivery/message-identity.js';

/** Probes take turns, so a message that fails this many in a row is the only one that can run. */
const STUCK_FROM = 3;

/** A message that keeps failing as the breaker's probe, with no other probe in between. */
export interface StuckProbe {
  readonly reason: string;
  readonly isOrdered: boolean;
  readonly bytes: number;
}

/** Counts, by message, the probes that have failed since the breaker opened. */
export class FailedProbes {
  stuck: StuckProbe | undefined;
  private readonly counts = new Map<string, number>();
  private latest: string | undefined;
  private streak = 0;
  private culprit: string | undefined;

  constructor(private readonly parts: ConsumerDependencies) {}

  /** Returns whether the message has reached `breaker.maxProbes`. */
  add(arrival: IncomingMessage, orderKey: unknown): boolean {
    const { maxProbes } = arrival.queue.consume.breaker!;
    const identity = messageIdentity(arrival, orderKey);
    const count = (this.counts.get(identity) ?? 0) + 1;
    if (count >= (maxProbes ?? Infinity)) {
      this.counts.delete(identity);
      this.endStreak();
      return true;
    }
    setBounded(this.counts, identity, count);
    if (identity !== this.latest) this.endStreak();
    this.latest = identity;
    if (++this.streak === STUCK_FROM) {
      const reason = stuckReason(arrival, maxProbes);
      this.stuck = { reason, isOrdered: orderKey !== undefined, bytes: arrival.delivery.content.length };
      reportWarning(this.parts, arrival, reason);
    }
    return false;
  }

  endStreak(): void {
    this.stuck = this.latest = undefined;
    this.streak = 0;
  }

  /** Whether it was the only one to fail when another probe succeeded, so that its failures are no outage. */
  isKnownBadMessage(arrival: IncomingMessage, orderKey: unknown): boolean {
    return this.culprit !== undefined && this.culprit === messageIdentity(arrival, orderKey);
  }

  /** The outage is over. A message that was stuck as the probe is to blame, unless this is that message. */
  succeeded(arrival: IncomingMessage, orderKey: unknown): void {
    if (this.stuck && this.latest !== messageIdentity(arrival, orderKey)) this.culprit = this.latest;
    this.counts.clear();
    this.endStreak();
  }
}

function stuckReason(arrival: IncomingMessage, maxProbes: number | undefined): string {
  const outlook =
    maxProbes === undefined
      ? 'If it can never succeed, throw a PermanentError for it, or set breaker.maxProbes to park it'
      : `It is parked at breaker.maxProbes (${maxProbes})`;
  return `${describeMessage(arrival)} keeps failing as the probe, and no other can take a turn. ${outlook}`;
}
