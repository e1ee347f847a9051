import type { IncomingMessage } from '../delivery/incoming-message.js';
import { type ConsumerDependencies, reportWarning } from '../consumer-dependencies.js';
import type { Job } from '../delivery/job.js';
import { describeMessage, messageIdentity, setBounded } from '../delivery/message-identity.js';
import type { AttemptResult } from '../settlement/decide.js';
import { callHealthOf } from './circuit-breaker.js';

/**
 * Messages take turns as the breaker's probe, so one that fails this many probes in a row is the only one that can run.
 */
const STUCK_FROM = 3;

/** A message that keeps failing as the circuit breaker's probe, with no other message probing in between. */
export interface StuckProbe {
  readonly reason: string;
  readonly isOrdered: boolean;
  readonly bytes: number;
}

/** Counts, for each message, how often it has failed as a probe (test message) since the circuit breaker opened. */
export class FailedProbes {
  stuck: StuckProbe | undefined;
  private readonly counts = new Map<string, number>();
  private latest: string | undefined;
  private streak = 0;
  private badMessage: string | undefined;

  constructor(
    private readonly deps: ConsumerDependencies,
    private readonly onChange: () => void,
  ) {}

  /** Records a probe's result and returns it, changed to `parked` if the message has reached `breaker.maxProbes`. */
  record(job: Job, result: AttemptResult): AttemptResult {
    const health = callHealthOf(result);
    const hasFailed = result.kind === 'failed' && health === 'fails';
    if (health === 'works') this.recordSuccess(job);
    else if (!hasFailed) this.endStreak();
    const isLast = hasFailed && this.recordFailure(job);
    this.onChange();
    return isLast ? { kind: 'parked', reason: 'max-probes', error: result.error } : result;
  }

  /** True for a message that kept failing as the probe until another succeeded: its failures are not an outage. */
  isKnownBadMessage({ incoming, orderKey }: Job): boolean {
    return this.badMessage !== undefined && this.badMessage === messageIdentity(incoming, orderKey);
  }

  /** Returns true if the message has reached `breaker.maxProbes`. */
  private recordFailure({ incoming, orderKey }: Job): boolean {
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

  private endStreak(): void {
    this.stuck = this.latest = undefined;
    this.streak = 0;
  }

  /** A probe succeeded, so the outage is over. If a different message was stuck as the probe, that message is bad. */
  private recordSuccess({ incoming, orderKey }: Job): void {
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
  return `${describeMessage(incoming)} keeps failing as the probe, and the circuit breaker has no other message to try. ${outlook}`;
}
