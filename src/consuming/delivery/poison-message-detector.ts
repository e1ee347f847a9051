import { readCountHeader } from '../../message/headers.js';
import { ignore, sleep } from '../../util/async.js';
import type { KeyedMutex } from '../../util/keyed-mutex.js';
import { type ConsumerDependencies, reportWarning } from '../consumer-dependencies.js';
import type { OverdueHandlers } from '../flow/overdue-handlers.js';
import { InFlightMessages } from '../in-flight-messages.js';
import type { Settlement } from '../settlement/decide.js';
import type { Settler } from '../settlement/settler.js';
import type { IncomingMessage } from './incoming-message.js';
import type { Job } from './job.js';
import { describeMessage } from './message-identity.js';

/** A message that is redelivered unsettled this many times in a row is parked as a poison message. */
const MAX_CRASHES = 5;

/** From this crash count on, a message is a crash suspect, and suspects run one at a time. */
const SUSPECT_FROM = 2;

const CULPRIT_DELAY = 1000;
const SUSPECTS = Symbol('suspects');

/** The pause between two crash suspects lets the first one's ack reach the socket before the second can crash. */
const BETWEEN_SUSPECTS = 50;

/**
 * A quorum queue's x-delivery-count also counts deployments and consumer timeouts and never resets, so its limits are
 * higher. The gaps between them give the suspects time to be sorted out again if there is a second poison message.
 */
const PARKED_AT_DELIVERY_COUNTS: ReadonlySet<number> = new Set([10, 15, 20]);
const FIRST_PARKED_COUNT = Math.min(...PARKED_AT_DELIVERY_COUNTS);
const SUSPECT_FROM_DELIVERY_COUNT = 3;

/** The default delivery limit of a quorum queue on RabbitMQ 4. */
const DEFAULT_DELIVERY_LIMIT = 20;
const WARN_BEFORE_DELIVERY_LIMIT = 5;

/**
 * Parks a poison message, which crashes the process every time, without parking the messages prefetched with it.
 *
 * A crashed process cannot record anything, so the next process does: before it runs a redelivered message, it
 * republishes it to the back of the queue with a crash count. Suspects then run one at a time, so after another crash
 * the first of them is the culprit. The culprit is delayed, and the others finish before it returns.
 *
 * An ordered message cannot be republished. On a quorum queue, x-delivery-count is used instead: suspects run one at a
 * time and those before the culprit finish, so the culprit becomes the first message that a new process gets.
 */
export class PoisonMessageDetector {
  /** False once this process has requeued messages itself: from then on, a redelivery does not suggest a crash. */
  private isFreshProcess = true;
  private foundCulprit = false;
  private hasSeenRedelivery = false;
  /** Counts the redelivered messages whose counted copies are still being published. */
  private readonly counting = new InFlightMessages();

  constructor(
    private readonly deps: ConsumerDependencies,
    private readonly settler: Settler,
    private readonly locks: KeyedMutex,
    private readonly overdue: OverdueHandlers,
  ) {}

  noteOwnRequeue(): void {
    this.isFreshProcess = false;
  }

  /**
   * Checks a redelivered message's x-delivery-count, and returns a settlement that parks it if it is a poison message.
   */
  checkRedelivery({ incoming, route: { handler } }: Job): Settlement | undefined {
    const { queue, attempts } = incoming;
    const count = deliveryCountOf(incoming);
    const limit = queue.deliveryLimit ?? DEFAULT_DELIVERY_LIMIT;
    if (count > 0 && count === limit - WARN_BEFORE_DELIVERY_LIMIT)
      reportWarning(this.deps, incoming, nearDeliveryLimit(incoming, count, limit));

    const isFirst = this.isFreshProcess && !this.hasSeenRedelivery;
    // Other partitions go on between the crashes, so their redeliveries can come before the culprit, with lower counts.
    if (!queue.partitions || count >= FIRST_PARKED_COUNT) this.hasSeenRedelivery = true;
    const keepsPlace = handler.options.orderBy !== undefined || queue.singleActiveConsumer;
    if (!isFirst || queue.exclusive) return undefined;
    if (queue.type === 'classic' && keepsPlace) reportWarning(this.deps, incoming, notCounted(incoming));
    const mayPark = queue.deliveryLimit === undefined ? keepsPlace : limit < 0;
    if (!mayPark || !PARKED_AT_DELIVERY_COUNTS.has(count)) return undefined;
    return { kind: 'park', attempts, reason: 'crashed', error: killsTheProcess(count) };
  }

  mustCount({ incoming, orderKey }: Job): boolean {
    const isOrdered = orderKey !== undefined;
    return !isOrdered && incoming.delivery.redelivered && this.isFreshProcess && needsCounting(incoming);
  }

  /** Republishes the message with a higher crash count, or parks it. Resolves to false if the broker allows neither. */
  async replaceWithCountedCopy(incoming: IncomingMessage): Promise<boolean> {
    this.counting.add();
    try {
      for (const settlement of this.settlementsFor(incoming))
        if (incoming.stopSignal.aborted || (await this.settler.settle(incoming, settlement))) return true;
      return false;
    } finally {
      this.counting.remove();
    }
  }

  mustAwaitOriginals({ incoming, orderKey }: Job): boolean {
    return orderKey === undefined && incoming.crashCount > 0;
  }

  /**
   * A copy can be delivered before its publish is confirmed. If it crashed the process then, the originals would return
   * beside their copies and double at each crash. So it waits until their acks are written to the socket.
   */
  async whenOriginalsAcked(stopSignal: AbortSignal): Promise<void> {
    await this.counting.whenEmpty();
    await sleep(this.deps.transport.clock, 0, stopSignal);
  }

  /** Whether the message is a crash suspect, which must not run together with other suspects or in a batch. */
  mustRunAlone(incoming: IncomingMessage): boolean {
    if (incoming.crashCount >= SUSPECT_FROM) return true;
    const isAfterCrash = incoming.delivery.redelivered && this.isFreshProcess;
    return isAfterCrash && deliveryCountOf(incoming) >= SUSPECT_FROM_DELIVERY_COUNT;
  }

  /** Lets crash suspects make their first attempts one at a time. Resolves to false if the consumer stops first. */
  async waitForTurn(job: Job): Promise<boolean> {
    const { stopSignal } = job.incoming;
    // An overdue handler may never free its order key, so wait for the key before blocking the other suspects.
    if (!stopSignal.aborted && this.overdue.holdsKey(job.orderKey))
      await this.overdue.whenKeyFree(job.orderKey, stopSignal);
    if (stopSignal.aborted || !(await this.locks.acquire(SUSPECTS))) return false;
    job.onAttempted = (): void => {
      job.onAttempted = ignore;
      this.locks.release(SUSPECTS);
    };
    await sleep(this.deps.transport.clock, BETWEEN_SUSPECTS, stopSignal);
    return true;
  }

  /** Resets the crash count of a message that is unsettled at a graceful stop, or enough deployments would park it. */
  async resetIfStopped(incoming: IncomingMessage): Promise<void> {
    const { stopSignal, delivery, queue, attempts } = incoming;
    if (stopSignal.aborted && delivery.held && queue.type !== 'stream')
      await this.settler.settle(incoming, { kind: 'retry', attempts, crashCount: 0, delay: 0 });
  }

  private settlementsFor(incoming: IncomingMessage): readonly Settlement[] {
    const { attempts } = incoming;
    const crashCount = incoming.crashCount + 1;
    if (crashCount >= MAX_CRASHES)
      return [{ kind: 'park', attempts, reason: 'crashed', error: killsTheProcess(crashCount) }];
    const atOnce: Settlement = { kind: 'retry', attempts, crashCount, delay: 0 };
    if (crashCount < SUSPECT_FROM || this.foundCulprit) return [atOnce];
    this.foundCulprit = true;
    return [{ ...atOnce, delay: CULPRIT_DELAY }, atOnce];
  }
}

function needsCounting(incoming: IncomingMessage): boolean {
  const { queue, crashCount } = incoming;
  // With `ack: none`, a message is not redelivered after a crash, so there is nothing to count.
  if (queue.consume.ack === 'none') return false;
  // A copy would break single-active order, an exclusive queue dies with the process, and deliveryLimit has priority.
  if (queue.singleActiveConsumer || queue.exclusive || queue.deliveryLimit !== undefined) return false;
  // A quorum queue counts deliveries itself, so the first redelivery, nearly always harmless, can keep its position.
  return queue.type !== 'quorum' || crashCount > 0 || deliveryCountOf(incoming) > 1;
}

/** Only a quorum queue sets x-delivery-count. On other queues the header came from a publisher and is ignored. */
function deliveryCountOf({ queue, delivery }: IncomingMessage): number {
  return (queue.type === 'quorum' && readCountHeader(delivery.properties.headers, 'x-delivery-count')) || 0;
}

function killsTheProcess(crashCount: number): string {
  return `it was redelivered unacknowledged ${crashCount} times in a row, so it probably kills the process that handles it`;
}

function notCounted(incoming: IncomingMessage): string {
  return (
    `${describeMessage(incoming)} was left unacknowledged by another consumer, as after a restart. If a message kills ` +
    'the process, a classic queue with orderBy or singleActiveConsumer redelivers it forever. With type: quorum it is parked'
  );
}

function nearDeliveryLimit(incoming: IncomingMessage, count: number, limit: number): string {
  return (
    `${describeMessage(incoming)} has been returned ${count} times, by restarts, reconnects or the broker's consumer ` +
    `timeout. RabbitMQ 4 dead-letters it after ${limit}, unless a policy says otherwise. To survive a longer ` +
    "outage, raise deliveryLimit or the broker's consumer_timeout"
  );
}
