import { decodeBudget, type ReleaseMemory } from '../../message/decode-memory-budget.js';
import { quote } from '../../message/message.js';
import { backoff, ignore, unlessAborted } from '../../util/async.js';
import type { IncomingMessage } from './incoming-message.js';
import { Attempt } from './attempt.js';
import { decodedSize, runPipeline } from './middleware-pipeline.js';
import type { ConsumerDependencies } from '../consumer-dependencies.js';
import type { ConsumerState } from '../consumer-state.js';
import { canRunInPlace, decide, type Settlement, type AttemptResult } from '../settlement/decide.js';
import { callHealthOf } from '../flow/circuit-breaker.js';
import type { Permit } from '../flow/gates.js';
import type { Job } from './job.js';
import { settle } from '../settlement/settle.js';

/** Requeues this far apart no longer count as a streak. */
const STREAK_ENDS_AFTER = 5000;

/** A result that the breaker counts neither as a success nor as a failure. */
const NO_EVIDENCE: AttemptResult = { kind: 'abandoned' };

/** Takes a message through flow control to its handler, and from there to its settlement. */
export class AttemptRunner {
  private requeues = { streak: 0, at: -Infinity };

  constructor(
    private readonly state: ConsumerState,
    private readonly deps: ConsumerDependencies,
  ) {}

  /** Makes one attempt, or several if they are to be in place. Resolves once the handler has ended, or is overdue. */
  async run(job: Job): Promise<void> {
    const { flow, overdue, streamOffsets, router } = this.state;
    const { incoming, orderKey, stopSignal } = job;
    const { delivery } = incoming;

    while (delivery.held && !stopSignal.aborted) {
      if (streamOffsets?.isPending(delivery) === false) return this.skip(incoming, stopSignal);
      if (flow.isSuspended && !(await flow.whenResumed())) return;
      if (overdue.holdsKey(orderKey)) {
        await overdue.whenKeyFree(orderKey, stopSignal);
        continue;
      }
      const admission = flow.acquire(job.route, job.alone);
      const permit = admission instanceof Promise ? await admission : admission;
      if (!permit) return;
      const size = decodedSize(incoming, this.deps.codecs);
      const freeMemory = size === 0 ? ignore : await this.takeMemory(job, size, permit);
      if (!freeMemory) return permit.cancel();

      if (delivery.held && !flow.isSuspended && router.handlers.has(job.route.handler)) {
        if (await this.attempt(job, permit, freeMemory)) continue;
        return;
      }
      freeMemory();
      permit.cancel();
      if (!delivery.held) return;
      // The handler may have been removed while the message waited.
      const route = router.match(incoming.routingKey);
      if (!route) return this.parkUnhandled(incoming, stopSignal);
      job.route = route;
    }
  }

  /** For a message of a stream that came again after a reconnect, and has been dealt with. */
  async skip(incoming: IncomingMessage, stopSignal: AbortSignal): Promise<void> {
    await this.settle(incoming, { kind: 'ack' }, stopSignal);
  }

  async parkUnhandled(incoming: IncomingMessage, stopSignal: AbortSignal): Promise<void> {
    const error = `no handler takes the routing key ${quote(incoming.routingKey)}`;
    const result: AttemptResult = { kind: 'parked', reason: 'unhandled', error };
    await this.settle(incoming, this.decide(result, incoming, incoming.attempts + 1, false), stopSignal);
  }

  decide(
    result: AttemptResult,
    incoming: IncomingMessage,
    attempt: number,
    ordered: boolean,
    isOwnFault = false,
  ): Settlement {
    const pause = result.kind === 'requeued' ? this.nextRequeuePause() : 0;
    return decide(result, incoming, {
      attempt,
      ordered,
      pause,
      outage: !isOwnFault && (this.state.flow.gates.breaker?.isOutageConfirmed ?? false),
      random: Math.random(),
    });
  }

  async settle(incoming: IncomingMessage, settlement: Settlement, stopSignal: AbortSignal): Promise<boolean> {
    const { poisonDetector, republisher, streamOffsets } = this.state;
    if (settlement.kind === 'requeue') poisonDetector.noteOwnRequeue();
    const dealtWith = await settle(settlement, { incoming, deps: this.deps, republisher, stopSignal });
    if (dealtWith) streamOffsets?.markFinished(incoming.delivery);
    return dealtWith;
  }

  /** Resolves to whether the message is to run again in place, once that is due. */
  private async attempt(job: Job, permit: Permit, freeMemory: ReleaseMemory): Promise<boolean> {
    const { inFlight, flow, inPlaceRetries } = this.state;
    const { incoming, stopSignal } = job;
    const attempt = new Attempt(incoming, job.route, job.attempts + 1, this.deps);
    const place = inFlight.attempts.add(attempt);
    let hasSlot = true;
    const freeSlot = (): void => {
      if (hasSlot) permit.release();
      hasSlot = false;
      freeMemory();
    };
    const ended = attempt.run(() => runPipeline(attempt, permit.invoke, this.deps)).then(freeSlot);
    const result = await attempt.result;
    const settlement = this.conclude(result, job, permit);
    // Not after the settlement, which can take hours while the broker accepts no copy.
    const stillRunning = attempt.ended
      ? undefined
      : attempt.endedOrOverdue().then(() => {
          if (attempt.ended) return;
          this.state.overdue.add(attempt, job.orderKey, ended, freeSlot);
          // Slots are taken back only while this consumer runs, but other queues need the memory too.
          if (freeMemory !== ignore) void unlessAborted(ended, stopSignal).catch(freeMemory);
        });
    const isSettled =
      settlement.kind !== 'retry-in-place' && (await this.settle(incoming, settlement, stopSignal));
    if (stillRunning) await stillRunning;
    inFlight.removeAttempt(place);
    job.onAttempted();

    if (isSettled) {
      inPlaceRetries.finish(job);
      return false;
    }
    // A suspended consumer keeps its channel, so the broker would not take an abandoned message back.
    if (settlement.kind !== 'retry-in-place' && !canRunInPlace(settlement))
      return settlement.kind === 'leave' && flow.isSuspended;
    job.attempts = settlement.attempts;
    // One whose copy was not accepted has already waited for its delay.
    inPlaceRetries.schedule(
      job,
      settlement.kind === 'retry-in-place' ? settlement.delay : 0,
      result.kind === 'requeued',
    );
    this.state.onChange();
    if (settlement.kind === 'retry-in-place') await this.settle(incoming, settlement, stopSignal);
    return true;
  }

  /** Tells flow control how the attempt went, and decides what becomes of the message. */
  private conclude(result: AttemptResult, job: Job, permit: Permit): Settlement {
    const { incoming, orderKey, attempts } = job;
    const isOwnFault =
      result.kind === 'failed' && this.state.failedProbes.isKnownBadMessage(incoming, orderKey);
    permit.recordResult(isOwnFault ? NO_EVIDENCE : result);
    if (result.kind === 'failed' && result.thrown !== false && permit.failedInBatch) {
      job.alone = true;
      return { kind: 'retry-in-place', attempts, delay: 0, failure: { error: result.error } };
    }
    const verdict = permit.isProbe && !isOwnFault ? this.countProbe(result, job) : result;
    return this.decide(verdict, incoming, attempts + 1, orderKey !== undefined, isOwnFault);
  }

  private countProbe(result: AttemptResult, { incoming, orderKey }: Job): AttemptResult {
    const { failedProbes, onChange } = this.state;
    const health = callHealthOf(result);
    const hasFailed = result.kind === 'failed' && health === 'fails';
    if (health === 'works') failedProbes.succeeded(incoming, orderKey);
    else if (!hasFailed) failedProbes.endStreak();
    const isLast = hasFailed && failedProbes.add(incoming, orderKey);
    onChange();
    return isLast ? { kind: 'parked', reason: 'max-probes', error: result.error } : result;
  }

  /**
   * After flow control, so that an open breaker holds no memory that other queues need, and before the attempt,
   * so that the wait does not use up the timeout. Undefined if the message was sent away.
   */
  private async takeMemory(
    { incoming, route, stopSignal }: Job,
    size: number,
    permit: Permit,
  ): Promise<ReleaseMemory | undefined> {
    // Without acks, a message that left would be lost.
    const signal = incoming.queue.consume.ack === 'none' ? undefined : stopSignal;
    const taken = decodeBudget.acquire(size, route.handler.responder !== undefined, signal);
    if (!(taken instanceof Promise)) return taken;
    const release = await taken;
    if (release) await permit.awaitRateLimit();
    if (!signal?.aborted) return release;
    release?.();
    return undefined;
  }

  /** Rounded to one digit, in case it has to go through the ladder. */
  private nextRequeuePause(): number {
    const now = this.deps.transport.clock.monotonic();
    const streak = now - this.requeues.at < STREAK_ENDS_AFTER ? this.requeues.streak + 1 : 1;
    this.requeues = { streak, at: now };
    return Number(backoff(streak).toPrecision(1));
  }
}
