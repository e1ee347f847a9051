import { quote } from '../../message/message.js';
import type { Delivery, Subscription } from '../../transport/transport.js';
import { ignore } from '../../util/async.js';
import { RabbitError } from '../../util/errors.js';
import type { AdminClient } from '../admin-client.js';
import { PrefetchSize } from './prefetch-size.js';

const USUAL_PREFETCH = 256;
const MAX_PREFETCH = 65_535;

/** When no message has been delivered for this many milliseconds, the reader asks RabbitMQ if the queue is empty. */
const IDLE_PERIOD = 250;

const MAX_REQUEUE_CHECKS = 100;
const REQUEUE_CHECK_INTERVAL = 20;

export interface QueueReader {
  /**
   * Returns the next messages in order, or none at the end. Messages of the previous page that have not been acked by
   * now stay in the queue. `wanted` is a hint of how many more the caller needs, and may be exceeded.
   */
  nextPage(wanted?: number): Promise<readonly Delivery[]>;
  /** Stops reading. Every message that was not acked stays in the queue, in its original order. */
  close(): Promise<void>;
}

/**
 * Reads a queue by leaving its messages unacked, so that `close` requeues them in their original positions. Prefetch
 * limits the unacked messages of a consumer, so another consumer is started whenever one fills up.
 */
export class InPlaceReader implements QueueReader {
  private readonly consumers: { readonly subscription: Subscription; unacked: number }[] = [];
  private received: Delivery[] = [];
  private currentPage: Delivery[] = [];
  private wake: AbortController | undefined;
  private isConsuming = false;
  private isClosing = false;
  private readonly size = new PrefetchSize(USUAL_PREFETCH);
  private prefetch = 0;
  private freePrefetch = 0;
  private failure: RabbitError | undefined;

  constructor(
    private readonly client: AdminClient,
    private readonly queue: string,
  ) {}

  async nextPage(): Promise<readonly Delivery[]> {
    this.countUnacked(this.currentPage);
    this.size.record(this.currentPage);
    this.currentPage = [];
    await this.waitForDeliveries();
    [this.currentPage, this.received] = [this.received, []];
    return this.currentPage;
  }

  /** Requeues all unacked messages. Never rejects. */
  async close(): Promise<void> {
    this.isClosing = true;
    this.countUnacked([...this.currentPage.splice(0), ...this.received.splice(0)]);
    await this.cancel();
    let expected = this.failure || this.unackedCount === 0 ? undefined : await this.readyCount();
    // A quorum queue requeues asynchronously. To keep the order, wait for each consumer's messages before the next.
    for (const { subscription, unacked } of this.consumers) {
      await subscription.close();
      if (expected !== undefined && !(await this.waitForReadyCount((expected += unacked))))
        expected = undefined;
    }
  }

  private get unackedCount(): number {
    return this.consumers.reduce((sum, { unacked }) => sum + unacked, 0);
  }

  /** Only the newest consumer is ever active, so these deliveries belong to that consumer. */
  private countUnacked(deliveries: readonly Delivery[]): void {
    const unacked = deliveries.filter(({ held }) => held).length;
    if (unacked > 0) this.consumers.at(-1)!.unacked += unacked;
    this.freePrefetch -= unacked;
  }

  private async waitForDeliveries(): Promise<void> {
    const startedAt = this.client.now();
    if (this.needsNewConsumer()) await this.cancel();
    while (this.received.length === 0 && !this.failure) {
      if (!this.isConsuming) await this.subscribe();
      if (this.received.length === 0)
        await this.client.sleep(IDLE_PERIOD, (this.wake = new AbortController()).signal);
      if (this.received.length > 0 || this.failure) break;
      // Cancel the consumer before returning: deliveries still in transit arrive before RabbitMQ confirms the cancel.
      if ((await this.client.readyCount(this.queue)) === 0) return this.cancel();
      if (this.received.length === 0 && this.client.now() - startedAt > this.client.timeout) {
        throw this.client.timeoutError(`deliver from queue ${quote(this.queue)}`);
      }
    }
    if (this.failure) throw this.failure;
  }

  /** The prefetch grows with the number of unacked messages, so millions of messages need only tens of channels. */
  private get wantedPrefetch(): number {
    return Math.min(Math.max(this.size.count, Math.floor(this.unackedCount / 16)), MAX_PREFETCH);
  }

  /** Whether the consumer is nearly full, or its prefetch is far from what the size of the messages calls for. */
  private needsNewConsumer(): boolean {
    const ratio = this.wantedPrefetch / this.prefetch;
    return this.freePrefetch < Math.min(this.prefetch, USUAL_PREFETCH) / 2 || ratio >= 2 || ratio <= 1 / 4;
  }

  private async subscribe(): Promise<void> {
    if (this.consumers.at(-1)?.unacked === 0) await this.consumers.pop()!.subscription.close();
    this.freePrefetch = this.prefetch = this.wantedPrefetch;
    const onDelivery = (delivery: Delivery): void => {
      if (this.isClosing) return this.countUnacked([delivery]);
      this.received.push(delivery);
      this.wake?.abort();
    };
    const { client, queue } = this;
    const subscription = await client.consume({ queue, prefetch: this.freePrefetch, onDelivery });
    this.consumers.push({ subscription, unacked: 0 });
    this.isConsuming = true;
    void subscription.lost.then((reason) => {
      if (!this.consumers.some((each) => each.subscription === subscription)) return;
      this.failure = new RabbitError('CONNECTION_FAILED', `Reading queue ${quote(queue)} failed: ${reason}.`);
      this.wake?.abort();
    });
  }

  private async cancel(): Promise<void> {
    if (this.isConsuming) await this.consumers.at(-1)?.subscription.cancel();
    this.isConsuming = false;
  }

  /** Waits until `count` messages are ready. Returns false if that never happens, as when another client consumes. */
  private async waitForReadyCount(count: number): Promise<boolean> {
    for (let check = 0; check < MAX_REQUEUE_CHECKS; check++) {
      const ready = await this.readyCount();
      if (ready === undefined || ready >= count) return ready !== undefined;
      await this.client.sleep(REQUEUE_CHECK_INTERVAL).catch(ignore);
    }
    return false;
  }

  /** Returns undefined if the queue cannot be inspected. RabbitMQ requeues the messages regardless. */
  private readyCount(): Promise<number | undefined> {
    return this.client.inspect(this.queue).then(
      ({ messages }) => messages,
      () => undefined,
    );
  }
}
