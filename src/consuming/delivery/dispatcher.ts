import { readPartitionKey } from '../../message/partition-key.js';
import type { Delivery } from '../../transport/transport.js';
import { ignore, sleepAtLeast } from '../../util/async.js';
import type { ConsumerDependencies } from '../consumer-dependencies.js';
import type { ConsumerState } from '../consumer-state.js';
import { canRunInPlace } from '../settlement/decide.js';
import { AttemptRunner } from './attempt-runner.js';
import { type IncomingMessage, toIncomingMessage } from './incoming-message.js';
import { createJob, type Job } from './job.js';
import { Ordering, WHOLE_STREAM } from './ordering.js';

/** Takes each delivery of one queue through the steps of consuming it, which `deliver` lists. */
export class Dispatcher {
  private readonly ordering: Ordering;
  private readonly runner: AttemptRunner;

  constructor(
    private readonly state: ConsumerState,
    private readonly deps: ConsumerDependencies,
  ) {
    this.ordering = new Ordering(state.flow.locks, deps.codecs);
    this.runner = new AttemptRunner(state, deps);
  }

  dispatch(delivery: Delivery, stopSignal: AbortSignal): Promise<void> {
    const { queue, poisonDetector } = this.state;
    const incoming = toIncomingMessage(delivery, queue, this.deps.transport.clock.now(), stopSignal);
    const finished = this.deliver(incoming);
    return incoming.crashCount === 0
      ? finished
      : finished.then(() => poisonDetector.resetIfStopped(incoming));
  }

  /** A step is awaited only if it has to wait: a needless `await` would let a later message overtake this one. */
  private async deliver(incoming: IncomingMessage): Promise<void> {
    const { streamOffsets, router, poisonDetector, inPlaceRetries, settler } = this.state;
    const { delivery, stopSignal } = incoming;

    // 1. Streams: record the offset, and skip a message that was already handled before a reconnect.
    streamOffsets?.markReceived(delivery);
    if (stopSignal.aborted) return;
    if (streamOffsets?.isPending(delivery) === false) return void settler.ack(incoming);

    // 2. Routing: find the handler for the routing key, and park the message if there is none.
    const route = router.match(incoming.routingKey, delivery.properties.type);
    if (!route) return settler.parkUnhandled(incoming);
    const job = createJob(incoming, route);

    // 3. Poison messages: park a message that keeps crashing the process, before anything decodes it.
    const poison = delivery.redelivered && poisonDetector.checkRedelivery(job);
    if (poison) return settler.settle(incoming, poison).then(ignore);

    // 4. Order key: take the partition key, or else ask `orderBy`. With neither, a stream's messages share one key.
    if (incoming.queue.partitions) job.orderKey = readPartitionKey(delivery.properties.headers);
    if (route.handler.options.orderBy && job.orderKey === undefined) {
      const reservation = this.ordering.reserveMemory(job);
      const releaseMemory = reservation instanceof Promise ? await reservation : reservation;
      if (!releaseMemory) return;
      const failure = this.ordering.assignKey(job, releaseMemory);
      if (failure) return this.failBeforeHandler(job, failure.error);
    } else if (streamOffsets) job.orderKey = WHOLE_STREAM;

    // 5. Crash counting: replace a message that a dead process left unacknowledged by a copy that counts the crash.
    if (incoming.redelivered) {
      if (poisonDetector.mustCount(job) && (await poisonDetector.replaceWithCountedCopy(incoming))) return;
      if (poisonDetector.mustAwaitOriginals(job)) await poisonDetector.whenOriginalsAcked(stopSignal);
      job.alone = poisonDetector.mustRunAlone(incoming);
    }

    // 6. Ordering: wait until the earlier messages with the same order key have finished.
    const isOrdered = job.orderKey !== undefined;
    if (isOrdered && !(await this.ordering.lock(job))) return;
    try {
      // 7. Wait for the rest of a retry delay that a redelivery interrupted. A message that may have crashed the process
      // also waits until it can run alone.
      const delay = isOrdered ? inPlaceRetries.restore(job) : 0;
      if (delay > 0) await sleepAtLeast(this.deps.transport.clock, delay, stopSignal);
      if (job.alone && !(await poisonDetector.waitForTurn(job))) return;

      // 8. Pass flow control (batching included), run the handler, and acknowledge, retry or park the message.
      await this.runner.run(job);
    } finally {
      job.onAttempted();
      if (job.dueAt !== undefined) inPlaceRetries.save(job);
      if (isOrdered) this.ordering.unlock(job);
    }
  }

  /** Settles a message whose order key could not be computed, and starts over if it has to be retried in place. */
  private async failBeforeHandler(job: Job, error: unknown): Promise<void> {
    const { settler } = this.state;
    const { incoming } = job;
    const result = await this.runner.failWithoutHandler(job, error);
    const settlement = settler.decide(incoming, result, incoming.attempts + 1, false);
    if ((await settler.settle(incoming, settlement)) || !canRunInPlace(settlement)) return;
    if (incoming.delivery.held) await this.deliver({ ...incoming, attempts: settlement.attempts });
  }
}
