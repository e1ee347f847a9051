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
  private badMessage: string | undefined;

  constructor(private readonly deps: ConsumerDependencies) {}

  /** Returns whether the message has reached `breaker.maxProbes`. */
  add(incoming: IncomingMessage, orderKey: unknown): boolean {
    const { maxProbes } = incoming.queue.consume.breaker!;
    const identity = messageIdentity(incoming, orderKey);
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
      const reason = stuckReason(incoming, maxProbes);
      this.stuck = { reason, isOrdered: orderKey !== undefined, bytes: incoming.delivery.content.length };
      reportWarning(this.deps, incoming, reason);
    }
    return false;
  }

  endStreak(): void {
    this.stuck = this.latest = undefined;
    this.streak = 0;
  }

  /** Whether it was the only one to fail when another probe succeeded, so that its failures are no outage. */
  isKnownBadMessage(incoming: IncomingMessage, orderKey: unknown): boolean {
    return this.badMessage !== undefined && this.badMessage === messageIdentity(incoming, orderKey);
  }

  /** The outage is over. A message that was stuck as the probe is to blame, unless this is that message. */
  succeeded(incoming: IncomingMessage, orderKey: unknown): void {
    if (this.stuck && this.latest !== messageIdentity(incoming, orderKey)) this.badMessage = this.latest;
    this.counts.clear();
    this.endStreak();
  }
}

function stuckReason(incoming: IncomingMessage, maxProbes: number | undefined): string {
  const outlook =
    maxProbes === undefined
      ? 'If it can never succeed, throw a PermanentError for it, or set breaker.maxProbes to park it'
      : `It is parked at breaker.maxProbes (${maxProbes})`;
  return `${describeMessage(incoming)} keeps failing as the probe, and no other can take a turn. ${outlook}`;
}
