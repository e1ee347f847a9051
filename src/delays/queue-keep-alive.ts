import { ignore, sleep } from '../util/async.js';
import {
  type DelayDependencies,
  exists,
  hasCode,
  isNotFound,
  ladderExists,
  shieldAdvice,
} from './dependencies.js';
import { appQueues, possibleLadderQueues } from './queues-to-renew.js';
import { type RenewableQueue, renewQuorumQueue } from './renew-quorum-queue.js';

const SECOND = 1000;
const MINUTE = 60 * SECOND;

/** Between looks at classic queues and the marker: in the first minute or under a short policy, and otherwise. */
const FAST_INTERVAL = SECOND;
const SLOW_INTERVAL = 20 * SECOND;

/**
 * When quorum queues are renewed, counted from the making of the probe queue. The last time gives them a minute more
 * to live than the probe has. The others are for shorter policies, which the broker enforces every 5 s.
 */
const RENEWALS = [4, 9, 60].map((seconds) => seconds * SECOND);
const RENEWALS_UNDER_SHORT_POLICY = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 60].map((seconds) => seconds * SECOND);

/** For an app that has no probe queue, and for a policy that comes later. */
const FIRST_ROUTINE_RENEWAL = 10 * MINUTE;
const ROUTINE_RENEWAL = 12 * 60 * MINUTE;

/**
 * Keeps the app's queues from expiring under a policy, whose length AMQP does not reveal.
 *
 * A classic queue is renewed by asking about it, which is cheap. Renewing a quorum queue disturbs its first message,
 * so that is rare: the ladder's probe queue is never used, and therefore expires first. Its marker exchange goes with
 * it, and the apps that see this renew all other queues.
 */
export class QueueKeepAlive {
  private readonly startedAt: number;
  /** Not asked about until then, since the broker logs each miss as an error. */
  private readonly missingUntil = new Map<string, number>();
  private readonly forbidden = new Set<string>();
  /** Those that were found before go first, since looking for the others takes a while. */
  private readonly found = new Set<string>();
  /** Wait queues whose first message a copy would harm, and when that message will have left. */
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

  /** `ladderIsOld` says that the ladder was there before this process, so that its queues may be about to expire. */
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
        // The ladder may be another service's, and the broker logs each refusal as an error.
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
        `queues from expiring. While none runs, they can be deleted with their messages. ${shieldAdvice(this.deps)}`,
    );
  }

  private async renewRoutinely(): Promise<void> {
    // The first comes with every start of every instance, which would use up a waiting message's deliveries.
    if (await this.pause(FIRST_ROUTINE_RENEWAL)) await this.renewQuorumQueues(['work', 'wait']).catch(ignore);
    while (await this.pause(ROUTINE_RENEWAL)) await this.renewQuorumQueues().catch(ignore);
  }

  /**
   * Until the app has seen a queue expire, those with a `spared` role are renewed only while they are empty. In a work
   * queue, a renewal uses up one of the first message's deliveries, and can change its place.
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
      // A consumer for a queue with no leader costs the connection, so the next queue is not tried at once.
      else await this.pause(SLOW_INTERVAL);
    }
  }

  /** Resolves to whether the app is still running. */
  private async pause(duration: number): Promise<boolean> {
    const { transport, stopSignal } = this.deps;
    await sleep(transport.clock, duration, stopSignal);
    return !stopSignal.aborted;
  }

  private now(): number {
    return this.deps.transport.clock.monotonic();
  }
}
