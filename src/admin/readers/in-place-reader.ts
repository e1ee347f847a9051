import { RabbitError } from '../../util/errors.js';
import { quote } from '../../message/message.js';
import { ignore } from '../../util/async.js';
import type { Delivery, Subscription } from '../../transport/transport.js';
import type { AdminClient } from '../admin-client.js';

const MIN_PREFETCH = 256;
const MAX_PREFETCH = 65_535;

/** After this long without a delivery, the broker is asked whether there are any more. */
const IDLE_PERIOD = 250;

const MAX_REQUEUE_CHECKS = 100;
const REQUEUE_CHECK_INTERVAL = 20;

export interface QueueReader {
  /**
   * The next messages in order, or none when the queue has no more. Each of the page before must be acked by now,
   * or else it stays in the queue. `wanted` is how many more the caller needs, and may be exceeded.
   */
  nextPage(wanted?: number): Promise<readonly Delivery[]>;
  /** Leaves all that is not acked in the queue, in its order. */
  close(): Promise<void>;
}

/** One consumer of the queue, and how many messages it keeps. */
interface ReaderConsumer {
  readonly subscription: Subscription;
  kept: number;
}

/**
 * Reads a queue from its head. A message that is kept stays unacked, and so has its place again after `close`.
 * Prefetch bounds what one consumer may hold, so a further one starts whenever the kept messages fill it.
 */
export class InPlaceReader implements QueueReader {
  private readonly consumers: ReaderConsumer[] = [];
  private received: Delivery[] = [];
  private currentPage: Delivery[] = [];
  private wake: AbortController | undefined;
  private isConsuming = false;
  private freePrefetch = 0;
  private failure: RabbitError | undefined;

  constructor(
    private readonly calls: AdminClient,
    private readonly queue: string,
  ) {}

  async nextPage(): Promise<readonly Delivery[]> {
    this.countUnacked(this.currentPage);
    this.currentPage = [];
    await this.waitForDeliveries();
    [this.currentPage, this.received] = [this.received, []];
    return this.currentPage;
  }

  /** Gives back all that is unsettled. Never rejects. */
  async close(): Promise<void> {
    await this.cancel();
    this.countUnacked([...this.currentPage, ...this.received]);
    let expected = this.failure || this.unackedCount === 0 ? undefined : await this.readyCount();
    // A quorum queue takes messages back in the order in which it hears of the closes, which is a moment later.
    for (const { subscription, kept } of this.consumers) {
      await subscription.close();
      if (expected !== undefined && !(await this.waitForReadyCount((expected += kept)))) expected = undefined;
    }
  }

  private get unackedCount(): number {
    return this.consumers.reduce((sum, { kept }) => sum + kept, 0);
  }

  /** A further consumer starts only when nothing else is open, so these came to the last one. */
  private countUnacked(deliveries: readonly Delivery[]): void {
    const kept = deliveries.filter(({ held }) => held).length;
    if (kept > 0) this.consumers.at(-1)!.kept += kept;
    this.freePrefetch -= kept;
  }

  private async waitForDeliveries(): Promise<void> {
    const startedAt = this.calls.now();
    while (this.received.length === 0 && !this.failure) {
      if (this.freePrefetch < MIN_PREFETCH / 2) await this.cancel();
      if (!this.isConsuming) await this.subscribe();
      if (this.received.length === 0)
        await this.calls.sleep(IDLE_PERIOD, (this.wake = new AbortController()).signal);
      if (this.received.length > 0 || this.failure) break;
      // What the broker had sent by then arrives before its answer to the cancel.
      if ((await this.calls.readyCount(this.queue)) === 0) return this.cancel();
      if (this.received.length === 0 && this.calls.now() - startedAt > this.calls.timeout) {
        throw this.calls.timeoutError(`deliver from queue ${quote(this.queue)}`);
      }
    }
    if (this.failure) throw this.failure;
  }

  private async subscribe(): Promise<void> {
    // Growing with what is kept, so that a queue of millions needs tens of channels.
    this.freePrefetch = Math.min(Math.max(MIN_PREFETCH, Math.floor(this.unackedCount / 16)), MAX_PREFETCH);
    const onDelivery = (delivery: Delivery): void => {
      this.received.push(delivery);
      this.wake?.abort();
    };
    const subscription = await this.calls.consume({
      queue: this.queue,
      prefetch: this.freePrefetch,
      onDelivery,
    });
    this.consumers.push({ subscription, kept: 0 });
    this.isConsuming = true;
    void subscription.lost.then((reason) => this.onConsumerLost(reason));
  }

  private async cancel(): Promise<void> {
    if (this.isConsuming) await this.consumers.at(-1)?.subscription.cancel();
    this.isConsuming = false;
  }

  private onConsumerLost(reason: string): void {
    this.failure = new RabbitError(
      'CONNECTION_FAILED',
      `Reading queue ${quote(this.queue)} ended: ${reason}.`,
    );
    this.wake?.abort();
  }

  /** False if the ready messages stay too few, as when someone else takes them. */
  private async waitForReadyCount(count: number): Promise<boolean> {
    for (let check = 0; check < MAX_REQUEUE_CHECKS; check++) {
      const ready = await this.readyCount();
      if (ready === undefined || ready >= count) return ready !== undefined;
      await this.calls.sleep(REQUEUE_CHECK_INTERVAL).catch(ignore);
    }
    return false;
  }

  /** Undefined if the broker cannot be asked. It gets the messages back either way. */
  private readyCount(): Promise<number | undefined> {
    return this.calls.inspect(this.queue).then(
      ({ messages }) => messages,
      () => undefined,
    );
  }
}
