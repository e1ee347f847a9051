import { hasCode } from '../util/errors.js';
import { ignore, sleep } from '../util/async.js';
import { type DelayDependencies, exists, isNotFound, ladderExists, shieldAdvice } from './dependencies.js';
import { appQueues, possibleLadderQueues } from './queues-to-renew.js';
import { type RenewableQueue, renewQuorumQueue } from './renew-quorum-queue.js';

const SECOND = 1000;
const MINUTE = 60 * SECOND;

/** Polling intervals: fast in the app's first minute and while queues are known to expire, and slow otherwise. */
const FAST_INTERVAL = SECOND;
const SLOW_INTERVAL = 20 * SECOND;

/**
 * When to renew the quorum queues, measured from the creation of the probe queue. The last renewal makes them outlive
 * the probe by a minute. The earlier ones cover shorter `expires` policies, which RabbitMQ enforces every 5 s.
 */
const RENEWALS = [4, 9, 60].map((seconds) => seconds * SECOND);
const RENEWALS_UNDER_SHORT_POLICY = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 60].map((seconds) => seconds * SECOND);

/** Scheduled renewals cover an app without a probe queue, and an `expires` policy that is set after start-up. */
const FIRST_ROUTINE_RENEWAL = 10 * MINUTE;
const ROUTINE_RENEWAL = 12 * 60 * MINUTE;

/**
 * Keeps the app's queues from being deleted by an `expires` policy, whose value AMQP cannot read.
 *
 * A classic queue is renewed by a cheap passive declare. Renewing a quorum queue requeues its first message, so it is
 * done rarely. The ladder's `probe` queue is never used and so expires first, which also deletes an auto-delete marker
 * exchange. An app that finds the marker missing renews all other queues.
 */
export class QueueKeepAlive {
  private readonly startedAt: number;
  /** For each missing queue, when to check it again. The broker logs an error for every check of a missing queue. */
  private readonly missingUntil = new Map<string, number>();
  private readonly forbidden = new Set<string>();
  /** Queues that existed at the last renewal. They are renewed first, because looking for the others is slow. */
  private readonly found = new Set<string>();
  /** Wait queues to renew only while empty, because their first message cannot be safely copied, and until when. */
  private readonly emptyOnlyUntil = new Map<string, number>();
  private hasSeenMarker = false;
  private hasSeenExpiry = false;
  /** Whether a probe queue has expired within its first minute. */
  private isPolicyShort = false;

  constructor(
    private readonly deps: DelayDependencies,
    private readonly hasLadder: () => boolean,
  ) {
    this.startedAt = this.now();
  }

  /** `ladderPreexists` means the delay ladder is older than this process, so its queues may be about to expire. */
  async run(ladderPreexists: boolean): Promise<void> {
    await Promise.all([
      this.repeat(() => this.renewClassicQueues()),
      this.repeat(() => this.watchMarker(ladderPreexists)),
      this.renewRoutinely(),
    ]);
  }

  private async repeat(work: () => Promise<void>): Promise<void> {
    while (await this.pause(this.interval())) {
      try {
        await work();
      } catch (error) {
        // Stop if access is refused: the ladder may belong to another service, and the broker logs every refusal.
        if (hasCode(error, 'ACCESS_REFUSED')) return;
        await this.pause(SLOW_INTERVAL);
      }
    }
  }

  private interval(): number {
    const isEarly = this.now() - this.startedAt < MINUTE;
    return isEarly || (this.hasSeenExpiry && !this.hasSeenMarker) ? FAST_INTERVAL : SLOW_INTERVAL;
  }

  private async renewClassicQueues(): Promise<void> {
    for (const [index, { name }] of appQueues(this.deps.plan(), 'classic').entries()) {
      if (index % 50 === 49) await this.pause(SECOND);
      if ((this.missingUntil.get(name) ?? 0) > this.now()) continue;
      if (await exists(this.deps, { kind: 'queue', name }).catch(() => false)) continue;
      this.missingUntil.set(name, this.now() + Math.min(this.now() - this.startedAt, 10 * MINUTE));
    }
  }

  private async watchMarker(ladderPreexists: boolean): Promise<void> {
    const { transport, plan, stopSignal } = this.deps;
    if (!plan().settings.declare || !this.hasLadder()) return;
    const { objects } = plan().ladder;
    const marker = objects.renewedMarker();
    if (await exists(this.deps, marker[0])) return void (this.hasSeenMarker = true);
    if (this.hasSeenMarker) this.noteExpiry();

    const probe = objects.probeQueue();
    await transport.declare([probe], stopSignal);
    const createdAt = this.now();
    const isUrgent = ladderPreexists || this.hasSeenExpiry;
    const times = this.isPolicyShort ? RENEWALS_UNDER_SHORT_POLICY : isUrgent ? [0, ...RENEWALS] : RENEWALS;
    for (let next: number | undefined = times[0]; next !== undefined;) {
      const age = this.now() - createdAt;
      if (age >= next) {
        await this.renewQuorumQueues();
        next = times.find((time) => time > age);
      } else if (!(await this.pause(Math.min(next - age, FAST_INTERVAL)))) return;
      if (await exists(this.deps, probe)) continue;
      this.isPolicyShort = true;
      return this.noteExpiry();
    }
    await transport.declare(marker, stopSignal);
  }

  private noteExpiry(): void {
    const isFirst = !this.hasSeenExpiry;
    this.hasSeenExpiry = true;
    this.hasSeenMarker = false;
    if (!isFirst) return;
    this.deps.warn(
      'An unused delay queue was deleted, as happens under a policy that sets expires. A running app keeps its ' +
        `queues from expiring. While no app runs, they can be deleted with their messages. ${shieldAdvice(this.deps)}`,
    );
  }

  private async renewRoutinely(): Promise<void> {
    // The first renewal skips non-empty wait queues: it runs on every app start, and would use up their delivery limit.
    if (await this.pause(FIRST_ROUTINE_RENEWAL)) await this.renewQuorumQueues(['work', 'wait']).catch(ignore);
    while (await this.pause(ROUTINE_RENEWAL)) await this.renewQuorumQueues().catch(ignore);
  }

  /**
   * Renews all quorum queues. Until a queue has been seen to expire, those in `emptyOnlyRoles` are skipped if they have
   * messages: a renewal counts toward the first message's delivery limit, and can change the message order.
   */
  private async renewQuorumQueues(
    emptyOnlyRoles: readonly RenewableQueue['role'][] = ['work'],
  ): Promise<void> {
    const ladderQueues = (await ladderExists(this.deps)) ? await possibleLadderQueues(this.deps) : [];
    const all = [...appQueues(this.deps.plan(), 'quorum'), ...ladderQueues].filter(
      ({ name }) => !this.forbidden.has(name),
    );
    const known = all.filter(({ name }) => this.found.has(name));
    const others = all.filter(({ name }) => !this.found.has(name));
    for (const queue of [...known, ...others])
      if (!this.deps.stopSignal.aborted) await this.renew(queue, emptyOnlyRoles.includes(queue.role));
  }

  private async renew(queue: RenewableQueue, isEmptyOnlyRole: boolean): Promise<void> {
    const isEmptyOnly = isEmptyOnlyRole || (this.emptyOnlyUntil.get(queue.name) ?? 0) > this.now();
    try {
      if (await renewQuorumQueue(this.deps, queue, this.hasSeenExpiry || !isEmptyOnly))
        this.emptyOnlyUntil.set(queue.name, this.now() + (queue.ttl ?? 0));
      this.found.add(queue.name);
    } catch (error) {
      if (isNotFound(error)) this.found.delete(queue.name);
      else if (hasCode(error, 'ACCESS_REFUSED')) this.forbidden.add(queue.name);
      // Pause before the next queue: consuming from a quorum queue that has no leader closes the connection.
      else await this.pause(SLOW_INTERVAL);
    }
  }

  /** Sleeps, and then resolves to false if the app is shutting down. */
  private async pause(duration: number): Promise<boolean> {
    const { transport, stopSignal } = this.deps;
    await sleep(transport.clock, duration, stopSignal);
    return !stopSignal.aborted;
  }

  private now(): number {
    return this.deps.transport.clock.monotonic();
  }
}
