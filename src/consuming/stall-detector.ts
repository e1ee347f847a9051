import type { Clock } from '../util/clock.js';
import { findBlockedPartition } from './blocked-partition.js';
import type { ConsumerState } from './consumer-state.js';
import { describeMessage } from './delivery/message-identity.js';

/** The time between checks. A stall is reported only if two checks in a row find it, to ignore brief ones. */
const CHECK_AFTER = 500;

/**
 * How far a consumer may exceed its `prefetch` to find a message with another order key for the breaker to probe with.
 */
const EXTRA_MESSAGES = 256;
const EXTRA_BYTES = 16 * 1024 * 1024;

/** The prefetch count is a 16-bit field in AMQP. */
const MAX_PREFETCH = 65_535;

/** Subscribing again requeues every held message, which could use up a `deliveryLimit` lower than this. */
const MIN_DELIVERY_LIMIT = 5;

const SIGNAL_ADVICE = 'Pass ctx.signal to the calls that the handler awaits';

export interface StallListener {
  /** Called with the reason when a stall begins, and with undefined when it ends. */
  onStall(reason: string | undefined): void;
  /** Called when the consumer needs a different prefetch, which requires a new subscription. */
  onPrefetchChange(): void;
}

/**
 * Detects a stalled consumer, which holds messages but cannot start any, and reclaims slots or raises the prefetch
 * where that helps. Its single timer runs only after a change, and only while something is wrong.
 */
export class StallDetector {
  /** Why the consumer is stalled, or undefined if it is not. */
  reason: string | undefined;
  /** The prefetch count for the next subscription. */
  prefetch: number;
  private isWatching = false;
  private cancelCheck: (() => void) | undefined;
  /** How many messages had finished at the last check, if that check found a stall. */
  private suspectedAt: number | undefined;
  private hadBlockedPartition = false;

  constructor(
    private readonly state: ConsumerState,
    private readonly clock: Clock,
    private readonly listener: StallListener,
  ) {
    this.prefetch = state.queue.consume.prefetch;
  }

  start(): void {
    this.isWatching = true;
    this.changed();
  }

  stop(): void {
    this.cancelCheck?.();
    this.isWatching = this.hadBlockedPartition = false;
    this.cancelCheck = this.reason = this.suspectedAt = undefined;
  }

  changed(): void {
    if (this.isWatching && !this.cancelCheck && this.needsCheck)
      this.cancelCheck = this.clock.after(CHECK_AFTER, () => this.check());
  }

  private get needsCheck(): boolean {
    const { overdue, republisher, failedProbes, inPlaceRetries } = this.state;
    const hasCause =
      !overdue.isEmpty ||
      republisher.held.size > 0 ||
      inPlaceRetries.requeueLoops.size > 0 ||
      failedProbes.stuck !== undefined;
    return hasCause || this.suspectedAt !== undefined || this.hadBlockedPartition || this.isPrefetchRaised;
  }

  private get isPrefetchRaised(): boolean {
    return this.prefetch > this.state.queue.consume.prefetch;
  }

  private check(): void {
    const { overdue, inFlight } = this.state;
    this.cancelCheck = undefined;
    overdue.reclaimSlots();
    const prefetch = this.neededPrefetch();
    if (prefetch !== this.prefetch) {
      this.prefetch = prefetch;
      return this.listener.onPrefetchChange();
    }

    const found = this.findStall();
    const wasStalled = this.reason !== undefined;
    this.reason = this.suspectedAt === inFlight.finishedCount ? found : undefined;
    this.suspectedAt = found === undefined ? undefined : inFlight.finishedCount;
    // Messages of the other partitions may finish meanwhile.
    const blocked = findBlockedPartition(this.state, this.prefetch);
    if (this.hadBlockedPartition) this.reason ??= blocked;
    this.hadBlockedPartition = blocked !== undefined;
    if ((found ?? blocked) !== this.reason || overdue.slotHolder) this.changed();
    if (wasStalled !== (this.reason !== undefined)) this.listener.onStall(this.reason);
  }

  /** Raises the prefetch while it is full of order keys that fail every breaker probe, so that other keys can arrive. */
  private neededPrefetch(): number {
    const { queue, failedProbes, flow, inPlaceRetries, inFlight } = this.state;
    if (this.isPrefetchRaised)
      return flow.isBreakerOpen || inPlaceRetries.activeCount > 0 ? this.prefetch : queue.consume.prefetch;
    const { stuck } = failedProbes;
    if (!stuck?.isOrdered || inFlight.count < this.prefetch) return this.prefetch;

    // A partition that returned more messages than its next consumer takes at once could lose their order.
    if (queue.partitions) return this.prefetch;
    const { deliveryLimit = -1, autoDelete, type } = queue;
    const hasKeys =
      type !== 'stream' || [...this.state.router.handlers].some(({ options }) => options.orderBy);
    const canResubscribe = !autoDelete && (deliveryLimit < 0 || deliveryLimit >= MIN_DELIVERY_LIMIT);
    if (!hasKeys || !canResubscribe) return this.prefetch;
    const extra = Math.min(Math.ceil(EXTRA_BYTES / stuck.bytes), EXTRA_MESSAGES);
    return Math.min(this.prefetch + extra, MAX_PREFETCH);
  }

  /** Explains a stall, if any. Waiting for a rate limit, a delay, a busy handler or a turn as the probe is not one. */
  private findStall(): string | undefined {
    const { queue, inFlight, flow, overdue, republisher, failedProbes, inPlaceRetries } = this.state;
    const { concurrency, breaker, ack } = queue.consume;
    // With `ack: none` there is no prefetch or concurrency limit, so the consumer cannot stall.
    if (ack === 'none') return undefined;

    const { slotHolder, keyHolders } = overdue;
    const noSlot = slotHolder && inFlight.waiting > 0 && flow.running >= concurrency;
    if (noSlot && inFlight.attempts.all().every(({ ended, isOverdue }) => ended || isOverdue))
      return `every concurrency slot is held by a handler that ignores its timeout: ${slotHolder}. ${SIGNAL_ADVICE}`;

    // Messages that wait for an order key are stuck if the first message with that key is stuck.
    const behindKeys = flow.locks.waiting;
    const probe =
      failedProbes.stuck?.isOrdered && breaker?.maxProbes === undefined ? failedProbes.stuck : undefined;
    const isFull = inFlight.count >= this.prefetch;
    const stuck =
      keyHolders.length + republisher.held.size + inPlaceRetries.requeueLoops.size + (probe?.messages ?? 0);
    if (stuck === 0 || stuck < inFlight.count - behindKeys) return undefined;
    if (keyHolders.length > 0)
      return `its messages wait for the order key of a handler that ignores its timeout: ${keyHolders[0]}. Restart the app. ${SIGNAL_ADVICE}`;
    // It is not a stall if no message is waiting and the prefetch has room, because the next message would start.
    if (behindKeys === 0 && !isFull) return undefined;
    // Several keys that fail in turn look like any outage, which is a stall only if no other key can arrive.
    if (probe && (probe.messages === 1 || isFull)) return probe.reason;
    if (republisher.held.size > 0)
      return `it holds failed messages whose copies the broker does not accept: ${republisher.lastError}`;
    // A handler may requeue a message indefinitely. That is a stall only if such messages fill the prefetch.
    const [requeued] = inPlaceRetries.requeueLoops;
    if (!requeued || !isFull) return undefined;
    return (
      `its handler keeps requeueing ${describeMessage(requeued.incoming)}, and requeued messages ` +
      'fill the prefetch. Use ctx.retry(), which limits the attempts, or raise prefetch'
    );
  }
}
