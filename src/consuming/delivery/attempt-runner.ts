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
    private readonly parts: ConsumerDependencies,
  ) {}

  /** Makes one attempt, or several if they are to be in place. Resolves once the handler has ended, or is overdue. */
  async run(job: Job): Promise<void> {
    const { flow, overdue, streamOffsets: position, router: routes } = this.state;
    const { incoming: arrival, orderKey, leaving } = job;
    const { delivery } = arrival;

    while (delivery.held && !leaving.aborted) {
      if (position?.isPending(delivery) === false) return this.skip(arrival, leaving);
      if (flow.isSuspended && !(await flow.whenResumed())) return;
      if (overdue.holdsKey(orderKey)) {
        await overdue.whenKeyFree(orderKey, leaving);
        continue;
      }
      const admission = flow.acquire(job.route, job.alone);
      const pass = admission instanceof Promise ? await admission : admission;
      if (!pass) return;
      const size = decodedSize(arrival, this.parts.codecs);
      const freeMemory = size === 0 ? ignore : await this.takeMemory(job, size, pass);
      if (!freeMemory) return pass.cancel();

      if (delivery.held && !flow.isSuspended && routes.handlers.has(job.route.handler)) {
        if (await this.attempt(job, pass, freeMemory)) continue;
        return;
      }
      freeMemory();
      pass.cancel();
      if (!delivery.held) return;
      // The handler may have been removed while the message waited.
      const route = routes.match(arrival.routingKey);
      if (!route) return this.parkUnhandled(arrival, leaving);
      job.route = route;
    }
  }

  /** For a message of a stream that came again after a reconnect, and has been dealt with. */
  async skip(arrival: IncomingMessage, leaving: AbortSignal): Promise<void> {
    await this.settle(arrival, { kind: 'ack' }, leaving);
  }

  async parkUnhandled(arrival: IncomingMessage, leaving: AbortSignal): Promise<void> {
    const error = `no handler takes the routing key ${quote(arrival.routingKey)}`;
    const result: AttemptResult = { kind: 'parked', reason: 'unhandled', error };
    await this.settle(arrival, this.decide(result, arrival, arrival.attempts + 1, false), leaving);
  }

  decide(
    result: AttemptResult,
    arrival: IncomingMessage,
    attempt: number,
    ordered: boolean,
    isOwnFault = false,
  ): Settlement {
    const pause = result.kind === 'requeued' ? this.nextRequeuePause() : 0;
    return decide(result, arrival, {
      attempt,
      ordered,
      pause,
      outage: !isOwnFault && (this.state.flow.gates.breaker?.isOutageConfirmed ?? false),
      random: Math.random(),
    });
  }

  async settle(arrival: IncomingMessage, outcome: Settlement, leaving: AbortSignal): Promise<boolean> {
    const { poisonDetector: crashGuard, republisher: copies, streamOffsets: position } = this.state;
    if (outcome.kind === 'requeue') crashGuard.noteOwnRequeue();
    const dealtWith = await settle(outcome, { arrival, parts: this.parts, copies, leaving });
    if (dealtWith) position?.markFinished(arrival.delivery);
    return dealtWith;
  }

  /** Resolves to whether the message is to run again in place, once that is due. */
  private async attempt(job: Job, pass: Permit, freeMemory: ReleaseMemory): Promise<boolean> {
    const { inFlight: workload, flow, inPlaceRetries: retries } = this.state;
    const { incoming: arrival, leaving } = job;
    const attempt = new Attempt(arrival, job.route, job.attempts + 1, this.parts);
    const place = workload.attempts.add(attempt);
    let hasSlot = true;
    const freeSlot = (): void => {
      if (hasSlot) pass.release();
      hasSlot = false;
      freeMemory();
    };
    const ended = attempt.run(() => runPipeline(attempt, pass.invoke, this.parts)).then(freeSlot);
    const result = await attempt.result;
    const outcome = this.conclude(result, job, pass);
    // Not after the settlement, which can take hours while the broker accepts no copy.
    const stillRunning = attempt.ended
      ? undefined
      : attempt.endedOrOverdue().then(() => {
          if (attempt.ended) return;
          this.state.overdue.add(attempt, job.orderKey, ended, freeSlot);
          // Slots are taken back only while this consumer runs, but other queues need the memory too.
          if (freeMemory !== ignore) void unlessAborted(ended, leaving).catch(freeMemory);
        });
    const isSettled = outcome.kind !== 'repeat' && (await this.settle(arrival, outcome, leaving));
    if (stillRunning) await stillRunning;
    workload.removeAttempt(place);
    job.onAttempted();

    if (isSettled) {
      retries.finish(job);
      return false;
    }
    // A suspended consumer keeps its channel, so the broker would not take an abandoned message back.
    if (outcome.kind !== 'repeat' && !canRunInPlace(outcome))
      return outcome.kind === 'leave' && flow.isSuspended;
    job.attempts = outcome.attempts;
    // One whose copy was not accepted has already waited for its delay.
    retries.schedule(job, outcome.kind === 'repeat' ? outcome.delay : 0, result.kind === 'requeued');
    this.state.onChange();
    if (outcome.kind === 'repeat') await this.settle(arrival, outcome, leaving);
    return true;
  }

  /** Tells flow control how the attempt went, and decides what becomes of the message. */
  private conclude(result: AttemptResult, job: Job, pass: Permit): Settlement {
    const { incoming: arrival, orderKey, attempts } = job;
    const isOwnFault =
      result.kind === 'failed' && this.state.failedProbes.isKnownBadMessage(arrival, orderKey);
    pass.recordResult(isOwnFault ? NO_EVIDENCE : result);
    if (result.kind === 'failed' && result.thrown !== false && pass.failedInBatch) {
      job.alone = true;
      return { kind: 'repeat', attempts, delay: 0, failure: { error: result.error } };
    }
    const verdict = pass.isProbe && !isOwnFault ? this.countProbe(result, job) : result;
    return this.decide(verdict, arrival, attempts + 1, orderKey !== undefined, isOwnFault);
  }

  private countProbe(result: AttemptResult, { incoming: arrival, orderKey }: Job): AttemptResult {
    const { failedProbes: probes, onChange } = this.state;
    const evidence = callHealthOf(result);
    const hasFailed = result.kind === 'failed' && evidence === 'fails';
    if (evidence === 'works') probes.succeeded(arrival, orderKey);
    else if (!hasFailed) probes.endStreak();
    const isLast = hasFailed && probes.add(arrival, orderKey);
    onChange();
    return isLast ? { kind: 'parked', reason: 'max-probes', error: result.error } : result;
  }

  /**
   * After flow control, so that an open breaker holds no memory that other queues need, and before the attempt,
   * so that the wait does not use up the timeout. Undefined if the message was sent away.
   */
  private async takeMemory(
    { incoming: arrival, route, leaving }: Job,
    size: number,
    pass: Permit,
  ): Promise<ReleaseMemory | undefined> {
    // Without acks, a message that left would be lost.
    const signal = arrival.queue.consume.ack === 'none' ? undefined : leaving;
    const taken = decodeBudget.acquire(size, route.handler.responder !== undefined, signal);
    if (!(taken instanceof Promise)) return taken;
    const release = await taken;
    if (release) await pass.awaitRateLimit();
    if (!signal?.aborted) return release;
    release?.();
    return undefined;
  }

  /** Rounded to one digit, in case it has to go through the ladder. */
  private nextRequeuePause(): number {
    const now = this.parts.transport.clock.monotonic();
    const streak = now - this.requeues.at < STREAK_ENDS_AFTER ? this.requeues.streak + 1 : 1;
    this.requeues = { streak, at: now };
    return Number(backoff(streak).toPrecision(1));
  }
}
