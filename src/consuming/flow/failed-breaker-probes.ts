import type { IncomingMessage } from '../delivery/incoming-message.js';
import { type ConsumerDependencies, reportWarning } from '../consumer-dependencies.js';
import type { Job } from '../delivery/job.js';
import { describeMessage, messageIdentity, setBounded } from '../delivery/message-identity.js';
import type { AttemptResult } from '../settlement/decide.js';
import { callHealthOf } from './circuit-breaker.js';

/** Messages take turns as the breaker's probe. Once one has failed this often with no new one between, none is left to try. */
const STUCK_FROM = 3;

/** The messages that keep failing as the circuit breaker's probe, while it has no other message to try. */
export interface StuckProbe {
  /** More than one only if they are retried in place, and so keep their share of the prefetch. */
  readonly messages: number;
  readonly reason: string;
  readonly isOrdered: boolean;
  readonly bytes: number;
}

/** Counts, for each message, how often it has failed as a probe (test message) since the circuit breaker opened. */
export class FailedProbes {
  stuck: StuckProbe | undefined;
  private readonly counts = new Map<string, number>();
  /** The same counts, but only since the last probe by a new message. */
  private readonly streak = new Map<string, number>();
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
    const isOrdered = orderKey !== undefined;
    if (count === 1 || !(isOrdered || this.streak.has(identity))) this.endStreak();
    const failures = (this.streak.get(identity) ?? 0) + 1;
    const messages = this.streak.set(identity, failures).size;
    if (failures >= STUCK_FROM && messages !== this.stuck?.messages) {
      const reason = stuckReason(incoming, messages, maxProbes);
      this.stuck = { messages, reason, isOrdered, bytes: incoming.delivery.content.length };
      reportWarning(this.deps, incoming, reason);
    }
    return false;
  }

  private endStreak(): void {
    this.stuck = undefined;
    this.streak.clear();
  }

  /** A probe succeeded, so the outage is over. If one other message was stuck as the probe, that message is bad. */
  private recordSuccess({ incoming, orderKey }: Job): void {
    const [failing] = this.streak.keys();
    if (this.stuck?.messages === 1 && failing !== messageIdentity(incoming, orderKey))
      this.badMessage = failing;
    this.counts.clear();
    this.endStreak();
  }
}

function stuckReason(incoming: IncomingMessage, messages: number, maxProbes: number | undefined): string {
  const outlook =
    maxProbes === undefined
      ? 'If it can never succeed, throw a PermanentError for it, or set breaker.maxProbes to park it'
      : `It is parked at breaker.maxProbes (${maxProbes})`;
  const others = messages > 1 ? ` in turn with ${messages - 1} more` : '';
  return `${describeMessage(incoming)} keeps failing as the probe${others}, and the circuit breaker has no other message to try. ${outlook}`;
}
