import { RabbitError } from '../../util/errors.js';
import { isShortString } from '../../message/header-table.js';
import { Header } from '../../message/headers.js';
import { quote } from '../../message/message.js';
import { ignore } from '../../util/async.js';
import { deadLetterKeyOf, exchangeBeforeMigration } from '../../topology/original-address.js';
import type { Delivery, PreparedMessage, Subscription } from '../../transport/transport.js';
import type { AdminClient } from '../admin-client.js';
import type { ProgressCallback } from '../dead-letters/parking-queue.js';
import { restoreOriginal, exactCopy } from '../readers/message-copy.js';

/** Bounds the memory that a move takes, and the messages that a killed one duplicates. */
const PREFETCH = 256;

const POLL_INTERVAL = 20;

/** With none ready and none delivered for this long, the rest have expired or gone to someone else. */
const IDLE_PERIOD = 250;

/** After a failure, the wait for deliveries ends when none has come for this long. */
const LAST_DELIVERY_TIMEOUT = 1000;

/** Holds a message's `expiration` in the holding queue, whose dead letters would name that queue. */
const EXPIRATION_HEADER = 'x-warren-expiration';

/** Moves a queue's messages to an exchange in order, for as long as it runs. Each is acked after its confirm. */
export class MessageMover {
  moved = 0;
  private readonly inFlight = new Set<Promise<void>>();
  private readonly unmoved = new Set<Delivery>();
  private subscription: Subscription | undefined;
  private lastDeliveryAt: number;
  private failure: { readonly error: unknown } | undefined;
  private isConsumerLost = false;

  constructor(
    private readonly calls: AdminClient,
    private readonly queue: string,
    private readonly exchange: string,
    private readonly direction: 'out' | 'back' = 'back',
    private readonly migratedQueue: string = queue,
  ) {
    this.lastDeliveryAt = calls.now();
  }

  /** Starts, and resolves once the queue is empty for the first time. */
  async catchUp(onProgress: ProgressCallback): Promise<void> {
    const { messages: backlog } = await this.calls.inspect(this.queue);
    const onDelivery = (delivery: Delivery): void => this.move(delivery);
    this.subscription = await this.calls.consume({ queue: this.queue, prefetch: PREFETCH, onDelivery });
    void this.subscription.lost.then(() => (this.isConsumerLost = true));
    this.lastDeliveryAt = this.calls.now();
    await this.pollUntil((ready) => {
      const received = this.moved + this.inFlight.size;
      onProgress(this.moved, received + ready);
      return ready === 0 && (received >= backlog || this.idleTime() > IDLE_PERIOD);
    });
    await this.flush();
  }

  /** Resolves to true once nothing has arrived for `quiet` ms, and to false if that is not so within `patience`. */
  async waitUntilIdle(quiet: number, patience: number): Promise<boolean> {
    const startedAt = this.calls.now();
    const waited = (): number => this.calls.now() - startedAt;
    const isQuiet = (): boolean => Math.min(this.idleTime(), waited()) >= quiet && this.inFlight.size === 0;
    let wasQuiet = false;
    await this.pollUntil((ready) => ready === 0 && ((wasQuiet = isQuiet()) || waited() > patience));
    return wasQuiet;
  }

  /** After its queue was deleted: moves what the broker delivered before it ended the consumer. */
  async finish(): Promise<void> {
    await this.calls.bounded(`end the consumer of ${quote(this.queue)}`, async () => this.subscription?.lost);
    await this.flush();
  }

  /** Offers the messages that it could not move to `putBack`, and returns what that leaves. Never rejects. */
  async close(putBack: (unmoved: readonly Delivery[]) => Promise<void>): Promise<void> {
    if (this.failure) await this.receiveLastDeliveries();
    await this.subscription?.cancel();
    await Promise.all(this.inFlight);
    const unmoved = [...this.unmoved].filter(({ held }) => held);
    if (unmoved.length > 0) await putBack(unmoved).catch(ignore);
    await this.subscription?.close();
  }

  /**
   * Each ack lets the broker send one more message. A quorum queue takes back those that are on their way when the
   * consumer is cancelled, and counts that toward its delivery limit.
   */
  private async receiveLastDeliveries(): Promise<void> {
    await Promise.all(this.inFlight);
    this.lastDeliveryAt = this.calls.now();
    const never = new AbortController().signal;
    while (!this.isConsumerLost && this.unmoved.size < PREFETCH && this.idleTime() < LAST_DELIVERY_TIMEOUT)
      await this.calls.sleep(POLL_INTERVAL, never).catch(ignore);
  }

  private async pollUntil(isDone: (ready: number) => boolean): Promise<void> {
    for (;;) {
      const ready = await this.calls.readyCount(this.queue);
      if (this.failure) throw this.failure.error;
      if (this.isConsumerLost)
        throw new RabbitError('REFUSED', `The broker ended the consumer of ${quote(this.queue)}.`);
      if (ready !== undefined && isDone(ready)) return;
      if (ready !== 0 && this.inFlight.size === 0 && this.idleTime() > this.calls.timeout) {
        throw this.calls.timeoutError(`deliver from queue ${quote(this.queue)}`);
      }
      await this.calls.sleep((ready ?? 0) > PREFETCH ? 5 * POLL_INTERVAL : POLL_INTERVAL);
    }
  }

  private async flush(): Promise<void> {
    await Promise.all(this.inFlight);
    if (this.failure) throw this.failure.error;
  }

  private idleTime(): number {
    return this.calls.now() - this.lastDeliveryAt;
  }

  private move(delivery: Delivery): void {
    this.lastDeliveryAt = this.calls.now();
    this.unmoved.add(delivery);
    if (this.failure) return;
    const moving: Promise<void> = this.calls
      .publish(this.createCopy(delivery))
      .then(
        () => {
          delivery.ack();
          this.unmoved.delete(delivery);
          this.moved++;
        },
        (error: unknown) => void (this.failure ??= { error }),
      )
      .finally(() => this.inFlight.delete(moving));
    this.inFlight.add(moving);
  }

  /** It has the routing key and `CC` of the message as published, which the new queue may dead-letter it with. */
  private createCopy(delivery: Delivery): PreparedMessage {
    const { content, properties, ...arrivedBy } = restoreOriginal(delivery);
    // A retried or replayed copy may have come by the queue's name.
    const routingKey = deadLetterKeyOf(arrivedBy, properties.headers, this.migratedQueue);
    const CC = properties.headers[Header.queue] === this.migratedQueue && properties.headers[Header.cc];
    const { [EXPIRATION_HEADER]: putAside, ...own } = properties.headers;
    const isPutAside =
      this.direction === 'back' && typeof putAside === 'string' && /^\d{1,12}$/.test(putAside);
    const expiration = isPutAside ? putAside : properties.expiration;
    // The broker takes a `userId` only from that user. One from a header has not been checked by it.
    const isOurs = this.calls.settings.connection.nodes.every(
      ({ username }) => username === delivery.properties.userId,
    );
    const headers = {
      ...own,
      ...(Array.isArray(CC) && CC.every(isShortString) && { CC }),
      ...(properties.userId !== undefined && !isOurs && { [Header.userId]: properties.userId }),
      ...(this.direction === 'out' && { [EXPIRATION_HEADER]: expiration }),
      [Header.movedFrom]: exchangeBeforeMigration(arrivedBy.exchange, own),
    };
    const kept = {
      ...properties,
      headers,
      userId: isOurs ? properties.userId : undefined,
      expiration: this.direction === 'back' ? expiration : undefined,
    };
    return exactCopy(this.calls, { content, properties: kept }, { exchange: this.exchange, routingKey });
  }
}
