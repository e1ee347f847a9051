import { decodeBudget, type ReleaseMemory } from '../../message/decode-memory-budget.js';
import { ignore, unlessAborted } from '../../util/async.js';
import type { ConsumerDependencies } from '../consumer-dependencies.js';
import type { ConsumerState } from '../consumer-state.js';
import type { Permit } from '../flow/permit.js';
import { type AttemptResult, canRunInPlace, type Settlement } from '../settlement/decide.js';
import { Attempt } from './attempt.js';
import type { Job } from './job.js';
import { decodedSize, runPipeline } from './middleware-pipeline.js';

/** A result that the circuit breaker counts neither as a success nor as a failure. */
const NEUTRAL_RESULT: AttemptResult = { kind: 'abandoned' };

/** The last step of a delivery: waits for flow control, runs the handler, and settles the message. */
export class AttemptRunner {
  constructor(
    private readonly state: ConsumerState,
    private readonly deps: ConsumerDependencies,
  ) {}

  /** Runs one attempt, or several if the message is retried in place. Ends when the handler ends or is overdue. */
  async run(job: Job): Promise<void> {
    const { flow, overdue, streamOffsets, router, settler } = this.state;
    const { incoming, orderKey } = job;
    const { delivery, stopSignal } = incoming;

    while (delivery.held && !stopSignal.aborted) {
      // While this message waited, its delivery from before a reconnect may have finished.
      if (streamOffsets?.isPending(delivery) === false) return void settler.ack(incoming);
      if (flow.isSuspended && !(await flow.whenResumed())) return;
      if (orderKey !== undefined && overdue.holdsKey(orderKey)) {
        await overdue.whenKeyFree(orderKey, stopSignal);
        continue;
      }

      const acquired = flow.acquire(job.route, job.alone);
      const permit = acquired instanceof Promise ? await acquired : acquired;
      if (!permit) return;
      const size = decodedSize(incoming, this.deps.codecs);
      const releaseMemory = size === 0 ? ignore : await this.reserveMemory(job, size, permit);
      if (!releaseMemory) return permit.cancel();

      if (delivery.held && !flow.isSuspended && router.handlers.has(job.route.handler)) {
        if (await this.attempt(job, permit, releaseMemory)) continue;
        return;
      }
      // While the message waited, the channel closed, the consumer was paused, or the handler was unsubscribed.
      releaseMemory();
      permit.cancel();
      if (!delivery.held) return;
      const route = router.match(incoming.routingKey, incoming.delivery.properties.type);
      if (!route) return settler.parkUnhandled(incoming);
      job.route = route;
    }
  }

  /** Fails an attempt without calling the handler. An RPC caller gets an error reply, as for any other failure. */
  async failWithoutHandler({ incoming, route }: Job, error: unknown): Promise<AttemptResult> {
    const { responder } = route.handler;
    if (!responder) return { kind: 'failed', error };
    const attempt = new Attempt(incoming, route, incoming.attempts + 1, this.deps);
    await attempt.run(() => responder.serve(attempt, () => Promise.reject(error)));
    return attempt.result;
  }

  /** Runs the handler once and settles the message. Resolves to true when a retry in place is due. */
  private async attempt(job: Job, permit: Permit, releaseMemory: ReleaseMemory): Promise<boolean> {
    const { inFlight, flow, inPlaceRetries, settler } = this.state;
    const { incoming } = job;
    const attempt = new Attempt(incoming, job.route, job.attempts + 1, this.deps);
    const attemptId = inFlight.attempts.add(attempt);
    let hasSlot = true;
    const freeSlot = (): void => {
      if (hasSlot) permit.release();
      hasSlot = false;
      releaseMemory();
    };

    const ended = attempt.run(() => runPipeline(job, attempt, permit.invoke, this.deps)).then(freeSlot);
    const result = await attempt.result;
    const settlement = this.decide(job, result, permit);
    const isInPlace = settlement.kind === 'retry-in-place';
    // Watch for an overdue handler before settling, which can take hours while the broker refuses the retry's copy.
    const stillRunning = attempt.ended
      ? undefined
      : attempt.endedOrOverdue().then(() => {
          if (attempt.ended) return;
          this.state.overdue.add(attempt, job.orderKey, ended, freeSlot);
          // A stopped consumer no longer reclaims slots, so release the memory then: other queues need it too.
          if (releaseMemory !== ignore) void unlessAborted(ended, incoming.stopSignal).catch(releaseMemory);
        });
    const isSettled =
      settlement.kind === 'ack'
        ? settler.ack(incoming)
        : !isInPlace && (await settler.settle(incoming, settlement));
    if (stillRunning) await stillRunning;
    inFlight.removeAttempt(attemptId);
    job.onAttempted();

    if (isSettled) {
      if (job.dueAt !== undefined) inPlaceRetries.finish(job);
      return false;
    }
    // A suspended consumer keeps its channel, so the broker will not redeliver an abandoned message: run it again.
    if (!isInPlace && !canRunInPlace(settlement)) return settlement.kind === 'leave' && flow.isSuspended;
    job.attempts = settlement.attempts;
    // If the broker refused the retry's copy, the retry delay has already passed while publishing was tried.
    inPlaceRetries.schedule(job, isInPlace ? settlement.delay : 0, result.kind === 'requeued');
    this.state.onChange();
    if (isInPlace) await settler.settle(incoming, settlement);
    return true;
  }

  /** Reports the attempt's result to flow control, and decides how to settle the message. */
  private decide(job: Job, result: AttemptResult, permit: Permit): Settlement {
    const { failedProbes, settler } = this.state;
    const { incoming, orderKey, attempts } = job;
    const isBadMessage = result.kind === 'failed' && failedProbes.isKnownBadMessage(job);
    permit.recordResult(isBadMessage ? NEUTRAL_RESULT : result);
    if (result.kind === 'failed' && result.thrown !== false && permit.failedInBatch) {
      // Each message of a failed batch runs again alone, without using an attempt, to find the one that fails.
      job.alone = true;
      return { kind: 'retry-in-place', attempts, delay: 0, failure: { error: result.error } };
    }
    const final = permit.isProbe && !isBadMessage ? failedProbes.record(job, result) : result;
    return settler.decide(incoming, final, attempts + 1, orderKey !== undefined, isBadMessage);
  }

  /**
   * Reserves memory for the decoded payload, or gives undefined if the consumer stops first. This comes after flow
   * control, so that an open breaker holds no memory, and before the attempt, so that it uses none of the timeout.
   */
  private async reserveMemory(job: Job, size: number, permit: Permit): Promise<ReleaseMemory | undefined> {
    // With `ack: none` the broker will not redeliver the message, so keep waiting even if the consumer stops.
    const signal = job.incoming.queue.consume.ack === 'none' ? undefined : job.incoming.stopSignal;
    const reservation = decodeBudget.acquire(size, job.route.handler.responder !== undefined, signal);
    if (!(reservation instanceof Promise)) return reservation;
    const release = await reservation;
    if (release) await permit.awaitRateLimit();
    if (!signal?.aborted) return release;
    release?.();
    return undefined;
  }
}
