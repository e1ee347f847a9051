import { randomUUID } from 'node:crypto';
import { errorMessage, RabbitError } from '../../util/errors.js';
import { quote } from '../../message/message.js';
import type { Delivery, Subscription } from '../../transport/transport.js';
import type { AdminClient } from '../admin-client.js';
import { copyForTail, restoreOriginal, type QueueRoute, readIdOf } from './message-copy.js';

/** Two pages are held at a time, and a killed reader duplicates at most one. */
const PAGE_SIZE = 128;

/** After this long without a delivery, the broker is asked whether there are any more. */
const IDLE_PERIOD = 250;

/** A queue that was full tells its publishers a moment after it has room again. */
const MAX_CLOSE_ATTEMPTS = 20;
const CLOSE_RETRY_DELAY = 100;

interface Page {
  readonly deliveries: readonly Delivery[];
  readonly subscription?: Subscription;
}

/**
 * Takes so many messages from the head of a queue, and replaces each that is not acked by a confirmed copy at the
 * end. After all of them the queue has its order again, and no message was returned to it.
 */
export class QueueRotation {
  private readonly id = randomUUID();
  private readonly queue: string;
  private readonly closing: Promise<void>[] = [];
  private pages: Page[];
  private hasCopied = false;
  private wasRefused = false;

  /** `taken` are messages from the head that another consumer of ours holds. */
  constructor(
    private readonly calls: AdminClient,
    private readonly route: QueueRoute,
    private remaining: number,
    taken: readonly Delivery[] = [],
  ) {
    this.queue = route.queue;
    this.pages = [{ deliveries: taken }];
  }

  /** The next messages in order, or none at the end. Up to now, the caller could ack those of the page before. */
  async nextPage(wanted: number = PAGE_SIZE): Promise<readonly Delivery[]> {
    const earlier = [...this.pages];
    // While all that was taken has been removed, the rest can stay untouched.
    const deliveries = await this.consumePage(
      Math.min(this.remaining, PAGE_SIZE, this.keepsAnyMessage() ? PAGE_SIZE : wanted),
    );
    // Only now, so that the copies never fill a queue that is at its length limit: it would then refuse the next.
    await this.replaceWithCopies(earlier);
    // When others take messages too, our own copies come round.
    return deliveries.filter((delivery) => readIdOf(delivery) !== this.id);
  }

  /** Goes on to the end if the order needs that, and leaves no consumer. */
  async close(): Promise<void> {
    try {
      while (this.remaining > 0 && this.keepsAnyMessage()) await this.nextPage();
      for (let tries = 1; !(await this.replaceWithCopies(this.pages)); tries++) {
        if (tries === MAX_CLOSE_ATTEMPTS) throw this.queueFullError();
        await this.calls.sleep(CLOSE_RETRY_DELAY);
      }
    } finally {
      await Promise.all([...this.closing, ...this.pages.map(async (page) => page.subscription?.close())]);
    }
  }

  private keepsAnyMessage(): boolean {
    return this.hasCopied || unackedIn(this.pages).length > 0;
  }

  /** A consumer for each page, cancelled before the first ack, so that the broker sends no message beyond it. */
  private async consumePage(count: number): Promise<readonly Delivery[]> {
    if (count === 0) return [];
    const { calls, queue } = this;
    const deliveries: Delivery[] = [];
    const wake = new AbortController();
    let lost: string | undefined;
    let lastArrival = calls.now();
    const onDelivery = (delivery: Delivery): void => {
      lastArrival = calls.now();
      if (deliveries.push(delivery) === count) wake.abort();
    };
    const subscription = await calls.consume({ queue, prefetch: count, onDelivery });
    this.pages.push({ deliveries, subscription });
    void subscription.lost.then((reason) => {
      lost = reason;
      wake.abort();
    });
    try {
      for (;;) {
        await calls.sleep(IDLE_PERIOD, wake.signal);
        if (lost) throw new RabbitError('CONNECTION_FAILED', `Reading queue ${quote(queue)} ended: ${lost}.`);
        if (deliveries.length === count || (await calls.readyCount(queue)) === 0) break;
        if (calls.now() - lastArrival > calls.timeout)
          throw calls.timeoutError(`deliver from queue ${quote(queue)}`);
      }
    } finally {
      await subscription.cancel();
      this.remaining = deliveries.length < count ? 0 : this.remaining - count;
    }
    return deliveries;
  }

  /** False if the queue is too full. The messages then stay held, and taking more makes room for them. */
  private async replaceWithCopies(pages: readonly Page[]): Promise<boolean> {
    for (const page of pages) {
      const held = unackedIn([page]);
      // One alone finds out whether there is room again, so that no later copy passes a refused one.
      const first = this.wasRefused ? held.splice(0, 1) : [];
      for (const batch of [first, ...this.calls.splitIntoBatches(held)]) {
        if (batch.length > 0 && !(await this.copyBatch(batch))) return false;
      }
      this.pages = this.pages.filter((other) => other !== page);
      if (page.subscription) this.closing.push(page.subscription.close());
    }
    return true;
  }

  private async copyBatch(batch: readonly Delivery[]): Promise<boolean> {
    const results = await Promise.allSettled(
      batch.map(async (delivery) => {
        await this.calls.publish(copyForTail(this.calls, restoreOriginal(delivery), this.route, this.id));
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
      throw new RabbitError(code, `Reading queue ${quote(this.queue)} ended. ${errorMessage(cause)}`, {
        cause,
      });
    }
    this.wasRefused = failures.length > 0;
    return !this.wasRefused;
  }

  private queueFullError(): RabbitError {
    return new RabbitError(
      'REFUSED',
      `Queue ${quote(this.queue)} is over its length limit, and refuses the copies of ${unackedIn(this.pages).length} ` +
        'messages that were read. They are returned to it, which counts toward its delivery limit. ' +
        'Raise the length limit before you read it again.',
    );
  }
}

function unackedIn(pages: readonly Page[]): Delivery[] {
  return pages.flatMap(({ deliveries }) => deliveries.filter(({ held }) => held));
}
