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

/** A message that comes back unsettled this often in a row is parked. */
const MAX_CRASHES = 5;

/** From this many returns on, suspects run one at a time. */
const SUSPECT_FROM = 2;

const CULPRIT_DELAY = 1000;
const SUSPECTS = Symbol('suspects');

/** The pause between two crash suspects lets the first one's ack reach the socket before the second can crash. */
const BETWEEN_SUSPECTS = 50;

/**
 * A quorum queue's own count includes deployments and consumer timeouts, and nothing resets it, so it has to go
 * higher. The gaps give the suspects time to sort themselves out again, if there is a second culprit.
 */
const PARKED_AT_DELIVERY_COUNTS: ReadonlySet<number> = new Set([10, 15, 20]);
const SUSPECT_FROM_DELIVERY_COUNT = 3;

/** Of a quorum queue on RabbitMQ 4. */
const DEFAULT_DELIVERY_LIMIT = 20;
const WARN_BEFORE_DELIVERY_LIMIT = 5;

/**
 * Stops a message that kills the process each time, and spares those that were prefetched with it.
 *
 * A dead process can write nothing down, so the next one does: before it runs a redelivered message, it sends it
 * to the back of the queue with a count. Suspects then run one at a time, so after a further crash the first of
 * them is the culprit. That one is held back, and the others finish before it comes again.
 *
 * A message that has to keep its place cannot be copied. On a quorum queue the broker's count stands in: suspects
 * run one at a time, those before the culprit finish, and so it becomes the first that a new process gets.
 */
export class PoisonMessageDetector {
  /** A crash makes a fresh process. One that has given messages back itself takes redeliveries for its own. */
  private isFreshProcess = true;
  private foundCulprit = false;
  private hasSeenRedelivery = false;
  /** The originals whose copies are on their way. */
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

  /** For each redelivered message, before it is decoded. Returns the outcome for one that is not to run again. */
  checkRedelivery({ incoming, route: { handler } }: Job): Settlement | undefined {
    const { queue, attempts } = incoming;
    const count = deliveryCountOf(incoming);
    const limit = queue.deliveryLimit ?? DEFAULT_DELIVERY_LIMIT;
    if (count > 0 && count === limit - WARN_BEFORE_DELIVERY_LIMIT)
      reportWarning(this.deps, incoming, nearDeliveryLimit(incoming, count, limit));

    const isFirst = this.isFreshProcess && !this.hasSeenRedelivery;
    this.hasSeenRedelivery = true;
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

  /** Replaces the message with a counted copy, or parks it. False if neither could be done. */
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
   * A copy can arrive before its confirm. If it killed the process then, the originals would come back beside their
   * copies, and double at each crash. So it waits for their acks, and for the turn that writes them to the socket.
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
  // Without acks, a crash takes the message with it.
  if (queue.consume.ack === 'none') return false;
  // These would lose their order, die with the process anyway, or have a limit of the user's own.
  if (queue.singleActiveConsumer || queue.exclusive || queue.deliveryLimit !== undefined) return false;
  // A quorum queue counts by itself, so a first return, which is nearly always harmless, can keep its place.
  return queue.type !== 'quorum' || crashCount > 0 || deliveryCountOf(incoming) > 1;
}

/** On any other queue, the header is not the broker's. */
function deliveryCountOf({ queue, delivery }: IncomingMessage): number {
  return (queue.type === 'quorum' && readCountHeader(delivery.properties.headers, 'x-delivery-count')) || 0;
}

function killsTheProcess(crashCount: number): string {
  return `it came back unsettled ${crashCount} times in a row, so it probably kills the process that handles it`;
}

function notCounted(incoming: IncomingMessage): string {
  return (
    `${describeMessage(incoming)} came back unsettled from another consumer, as after a restart. If a message kills ` +
    'the process, a classic queue with orderBy or singleActiveConsumer delivers it for ever. With type: quorum it is parked'
  );
}

function nearDeliveryLimit(incoming: IncomingMessage, count: number, limit: number): string {
  return (
    `${describeMessage(incoming)} has been returned ${count} times, by restarts, reconnects or the broker's consumer ` +
    `timeout. RabbitMQ 4 dead-letters it after ${limit}, unless a policy says otherwise. To ride out a longer ` +
    "outage, raise deliveryLimit or the broker's consumer_timeout"
  );
}
