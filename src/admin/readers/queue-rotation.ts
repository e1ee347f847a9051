import { randomUUID } from 'node:crypto';
import { quote } from '../../message/message.js';
import type { Delivery, Subscription } from '../../transport/transport.js';
import { errorMessage, RabbitError } from '../../util/errors.js';
import type { AdminClient } from '../admin-client.js';
import type { QueueRoute } from '../queue-route.js';
import { copyForTail, readIdOf, restoreOriginal } from './exact-copy.js';
import { PrefetchSize } from './prefetch-size.js';

/** At most two pages are unacked at a time, and killing the reader duplicates at most one page of messages. */
const PAGE_SIZE = 128;

/** When no message has been delivered for this many milliseconds, the reader asks RabbitMQ if the queue is empty. */
const IDLE_PERIOD = 250;

/** Rejected copies are retried on close, because a full queue keeps rejecting for a moment after it has room again. */
const MAX_CLOSE_ATTEMPTS = 20;
const CLOSE_RETRY_DELAY = 100;

interface Page {
  readonly deliveries: Delivery[];
  readonly subscription?: Subscription;
}

/**
 * Consumes a given number of messages from the head of a queue, and republishes each one that the caller does not ack
 * to the tail. After a full pass the queue is in its original order, and no message has been requeued.
 */
export class QueueRotation {
  private readonly id = randomUUID();
  private readonly queue: string;
  private readonly closing: Promise<void>[] = [];
  private readonly pageSize = new PrefetchSize(PAGE_SIZE);
  private pages: Page[];
  private hasCopied = false;
  private wasRefused = false;

  /** `taken` holds messages that another consumer in this process has already received from the head of the queue. */
  constructor(
    private readonly client: AdminClient,
    private readonly route: QueueRoute,
    private remaining: number,
    taken: readonly Delivery[] = [],
  ) {
    this.queue = route.queue;
    this.pages = [{ deliveries: [...taken] }];
  }

  /** Returns the next page (empty at the end), and republishes the previous page's unacked messages to the tail. */
  async nextPage(wanted: number = PAGE_SIZE): Promise<readonly Delivery[]> {
    const earlier = [...this.pages];
    // If the caller has acked every message so far, take only as many as it wants: the rest need no rotation.
    const size = Math.min(this.remaining, this.pageSize.count, this.keepsAnyMessage() ? PAGE_SIZE : wanted);
    const deliveries = await this.consumePage(size);
    this.pageSize.record(deliveries);
    // Republish only after taking the next page, so that a queue at its length limit has room for the copies.
    await this.replaceWithCopies(earlier);
    // If another client also consumes from the queue, this rotation can receive its own copies. Skip them.
    return deliveries.filter((delivery) => readIdOf(delivery) !== this.id);
  }

  /** Rotates the rest of the queue if that is needed to restore its order, then closes all consumers. */
  async close(): Promise<void> {
    try {
      while (this.remaining > 0 && this.keepsAnyMessage()) await this.nextPage();
      for (let tries = 1; !(await this.replaceWithCopies(this.pages)); tries++) {
        if (tries === MAX_CLOSE_ATTEMPTS) throw this.queueFullError();
        await this.client.sleep(CLOSE_RETRY_DELAY);
      }
    } finally {
      await Promise.all([...this.closing, ...this.pages.map(async (page) => page.subscription?.close())]);
    }
  }

  private keepsAnyMessage(): boolean {
    return this.hasCopied || unackedIn(this.pages).length > 0;
  }

  /** Each page uses a new consumer that is cancelled before the first ack, so RabbitMQ delivers no extra messages. */
  private async consumePage(count: number): Promise<readonly Delivery[]> {
    if (count === 0) return [];
    const { client, queue } = this;
    const deliveries: Delivery[] = [];
    const wake = new AbortController();
    let lost: string | undefined;
    let lastDeliveryAt = client.now();
    const onDelivery = (delivery: Delivery): void => {
      lastDeliveryAt = client.now();
      if (deliveries.push(delivery) === count) wake.abort();
    };
    const subscription = await client.consume({ queue, prefetch: count, onDelivery });
    this.pages.push({ deliveries, subscription });
    void subscription.lost.then((reason) => {
      lost = reason;
      wake.abort();
    });
    try {
      for (;;) {
        await client.sleep(IDLE_PERIOD, wake.signal);
        if (lost)
          throw new RabbitError('CONNECTION_FAILED', `Reading queue ${quote(queue)} failed: ${lost}.`);
        if (deliveries.length === count || (await client.readyCount(queue)) === 0) break;
        if (client.now() - lastDeliveryAt > client.timeout)
          throw client.timeoutError(`deliver from queue ${quote(queue)}`);
      }
    } finally {
      await subscription.cancel();
      this.remaining = deliveries.length < count ? 0 : this.remaining - count;
    }
    return deliveries;
  }

  /** Returns false if the full queue rejects a copy. The originals then stay unacked until more pages make room. */
  private async replaceWithCopies(pages: readonly Page[]): Promise<boolean> {
    for (const page of pages) {
      const held = unackedIn([page]);
      // After a rejection, publish one copy alone to test for room, so later copies cannot overtake a rejected one.
      const first = this.wasRefused ? held.splice(0, 1) : [];
      for (const batch of [first, ...this.client.splitIntoBatches(held)]) {
        if (batch.length > 0 && !(await this.copyBatch(batch))) return false;
      }
      this.pages = this.pages.filter((other) => other !== page);
      // The consumer's callbacks refer to this list until a full garbage collection, so let go of the messages now.
      page.deliveries.length = 0;
      if (page.subscription) this.closing.push(page.subscription.close());
    }
    return true;
  }

  private async copyBatch(batch: readonly Delivery[]): Promise<boolean> {
    const results = await Promise.allSettled(
      batch.map(async (delivery) => {
        await this.client.publish(copyForTail(this.client, restoreOriginal(delivery), this.route, this.id));
        delivery.ack();
        this.hasCopied = true;
      }),
    );
    const failures = results.flatMap((result): unknown[] =>
      result.status === 'rejected' ? [result.reason] : [],
    );
    for (const cause of failures) {
      if (cause instanceof RabbitError && cause.code === 'REFUSED') continue;
      this.remaining = 0;
      const code = cause instanceof RabbitError ? cause.code : 'REFUSED';
      const message = `Reading queue ${quote(this.queue)} failed. ${errorMessage(cause)}`;
      throw new RabbitError(code, message, { cause });
    }
    this.wasRefused = failures.length > 0;
    return !this.wasRefused;
  }

  private queueFullError(): RabbitError {
    return new RabbitError(
      'REFUSED',
      `Queue ${quote(this.queue)} is over its length limit, and refuses the copies of ${unackedIn(this.pages).length} ` +
        'messages that were read. They are requeued, which counts toward its delivery limit. ' +
        'Raise the length limit before you read it again.',
    );
  }
}

function unackedIn(pages: readonly Page[]): Delivery[] {
  return pages.flatMap(({ deliveries }) => deliveries.filter(({ held }) => held));
}
