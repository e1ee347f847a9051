import type { QueuePlan } from '../topology/plan.js';
import type { Transport } from '../transport/transport.js';
import { ignore, sleep, unlessAborted } from '../util/async.js';
import { withDeadlineSignal } from '../util/deadline.js';
import type { ConsumerActivity } from './consumer-events.js';

/** Subscribing waits at most this many ms for the count of the consumers that are already there. */
const COUNT_TIMEOUT = 2000;

/** The interval between counts of a classic queue's consumers. It doubles from `min` up to `max`. */
const POLL_INTERVAL = { min: 500, max: 15_000 };

/** A partition counts as active for this many ms after the last of its messages has finished. */
const PARTITION_ACTIVE_FOR = 5000;

/**
 * Infers whether the consumer of a `singleActiveConsumer` queue is the active one. AMQP 0-9-1 does not tell a consumer,
 * so the evidence is a delivery, or the queue's consumer count.
 *
 * A consumer with a higher `x-priority` takes a partition over, also without notice, once the active one holds no
 * message. So for a partition a delivery is evidence only for a short time, and a count is no evidence at all.
 */
export class StandbyDetector {
  private evidence: ConsumerActivity = 'unknown';
  private holding = 0;
  private finishedAt = -Infinity;
  private polling: AbortController | undefined;

  constructor(
    private readonly queue: QueuePlan,
    private readonly transport: Transport,
  ) {}

  get activity(): ConsumerActivity {
    if (!this.queue.partitions) return this.evidence;
    const isRecent = this.transport.clock.monotonic() - this.finishedAt < PARTITION_ACTIVE_FOR;
    return isRecent || this.holding > 0 ? 'active' : 'unknown';
  }

  /** A consumer that is already on the queue stays ahead of this one. Never rejects. */
  async beforeSubscribe(stop: AbortSignal): Promise<void> {
    this.evidence = 'unknown';
    if (this.queue.partitions) return;
    const counts = await withDeadlineSignal(this.transport.clock, COUNT_TIMEOUT, (deadline) =>
      unlessAborted(this.transport.inspect(this.queue.name, deadline), stop),
    ).catch(ignore);
    // A count of 0 proves nothing, because another instance may be subscribing at the same moment.
    if (counts && counts.consumers > 0) this.evidence = 'standby';
  }

  onSubscribed(): void {
    // A quorum queue leaves consumers on standby out of its count. A queue that the app does not declare may be one.
    if (this.queue.type !== 'classic' || !this.queue.declare) return;
    this.polling = new AbortController();
    this.pollUntilActive(this.polling.signal).catch(ignore);
  }

  onDelivery(): void {
    this.evidence = 'active';
    this.holding += 1;
  }

  /** Call it for each delivery of a partition, when the consumer is done with it. */
  onFinished(isStillSubscribed: boolean): void {
    this.holding -= 1;
    if (isStillSubscribed) this.finishedAt = this.transport.clock.monotonic();
  }

  onUnsubscribed(): void {
    this.polling?.abort();
    this.finishedAt = -Infinity;
  }

  private async pollUntilActive(unsubscribed: AbortSignal): Promise<void> {
    const { clock } = this.transport;
    let interval = POLL_INTERVAL.min;
    while (this.activity !== 'active' && !unsubscribed.aborted) {
      const { consumers } = await this.transport.inspect(this.queue.name, unsubscribed);
      if (consumers === 1 && !unsubscribed.aborted) this.evidence = 'active';
      // On a test's virtual clock, advancing by a week would run this loop 40,000 times.
      if (consumers === 1 || clock.runUntil) return;
      await sleep(clock, interval, unsubscribed);
      interval = Math.min(interval * 2, POLL_INTERVAL.max);
    }
  }
}
