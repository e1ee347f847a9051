import { isShortString } from '../../message/header-table.js';
import { Header } from '../../message/headers.js';
import { quote } from '../../message/message.js';
import { deadLetterKeyOf, exchangeBeforeMigration } from '../../topology/original-address.js';
import type { Delivery, PreparedMessage, Subscription } from '../../transport/transport.js';
import { ignore } from '../../util/async.js';
import { RabbitError } from '../../util/errors.js';
import type { AdminClient, ProgressCallback } from '../admin-client.js';
import { exactCopy, restoreOriginal } from '../readers/exact-copy.js';

/** The prefetch limits both memory use and the number of messages that are duplicated if the process is killed. */
const PREFETCH = 256;

const POLL_INTERVAL = 20;

/** If no message is ready or delivered for this long, the remaining ones have expired or gone to another consumer. */
const IDLE_PERIOD = 250;

/** After a failed publish, the mover waits for deliveries still in transit until none has arrived for this long. */
const LAST_DELIVERY_TIMEOUT = 1000;

/** This header stores `expiration` in the holding queue: a message expiring there would name it in `x-death`. */
const EXPIRATION_HEADER = 'x-warren-expiration';

/** Consumes a queue and republishes its messages to an exchange in order, acking each once its copy is confirmed. */
export class MessageMover {
  moved = 0;
  private readonly inFlight = new Set<Promise<void>>();
  private readonly unmoved = new Set<Delivery>();
  private subscription: Subscription | undefined;
  private lastDeliveryAt: number;
  private failure: { readonly error: unknown } | undefined;
  private isConsumerLost = false;

  constructor(
    private readonly client: AdminClient,
    private readonly queue: string,
    private readonly exchange: string,
    private readonly direction: 'out' | 'back' = 'back',
    private readonly migratedQueue: string = queue,
    private readonly publish: (copy: PreparedMessage) => Promise<void> = (copy) => client.publish(copy),
  ) {
    this.lastDeliveryAt = client.now();
  }

  /** Starts moving messages, and resolves when the queue first becomes empty. Moving continues until `close`. */
  async catchUp(onProgress: ProgressCallback): Promise<void> {
    const { messages: initialCount } = await this.client.inspect(this.queue);
    const onDelivery = (delivery: Delivery): void => this.move(delivery);
    this.subscription = await this.client.consume({ queue: this.queue, prefetch: PREFETCH, onDelivery });
    void this.subscription.lost.then(() => (this.isConsumerLost = true));
    this.lastDeliveryAt = this.client.now();
    await this.pollUntil((ready) => {
      const received = this.moved + this.inFlight.size;
      onProgress(this.moved, received + ready);
      return ready === 0 && (received >= initialCount || this.idleTime() > IDLE_PERIOD);
    });
    await this.flush();
  }

  /** Resolves to true once no message has arrived for `idlePeriod` ms, or to false if `timeout` ms pass first. */
  async waitUntilIdle(idlePeriod: number, timeout: number): Promise<boolean> {
    const startedAt = this.client.now();
    const waited = (): number => this.client.now() - startedAt;
    const isIdle = (): boolean =>
      Math.min(this.idleTime(), waited()) >= idlePeriod && this.inFlight.size === 0;
    let wasIdle = false;
    await this.pollUntil((ready) => ready === 0 && ((wasIdle = isIdle()) || waited() > timeout));
    return wasIdle;
  }

  /** Call after deleting the source queue. Moves the messages that were delivered before the consumer was cancelled. */
  async finish(): Promise<void> {
    const operation = `cancel the consumer of ${quote(this.queue)}`;
    await this.client.withTimeout(operation, async () => this.subscription?.lost);
    await this.flush();
  }

  /** Stops consuming and passes unmoved messages to `putBack`. Any left unacked are requeued. Never rejects. */
  async close(putBack: (unmoved: readonly Delivery[]) => Promise<void>): Promise<void> {
    if (this.failure) await this.receiveLastDeliveries();
    await this.subscription?.cancel();
    await Promise.all(this.inFlight);
    const unmoved = [...this.unmoved].filter(({ held }) => held);
    if (unmoved.length > 0) await putBack(unmoved).catch(ignore);
    await this.subscription?.close();
  }

  /**
   * Waits for the deliveries that earlier acks triggered. If the consumer were cancelled while they are in transit, a
   * quorum queue would requeue them and count that toward its delivery limit.
   */
  private async receiveLastDeliveries(): Promise<void> {
    await Promise.all(this.inFlight);
    this.lastDeliveryAt = this.client.now();
    const never = new AbortController().signal;
    while (!this.isConsumerLost && this.unmoved.size < PREFETCH && this.idleTime() < LAST_DELIVERY_TIMEOUT)
      await this.client.sleep(POLL_INTERVAL, never).catch(ignore);
  }

  private async pollUntil(isDone: (ready: number) => boolean): Promise<void> {
    for (;;) {
      const ready = await this.client.readyCount(this.queue);
      if (this.failure) throw this.failure.error;
      if (this.isConsumerLost)
        throw new RabbitError('REFUSED', `The broker cancelled the consumer of ${quote(this.queue)}.`);
      if (ready !== undefined && isDone(ready)) return;
      if (ready !== 0 && this.inFlight.size === 0 && this.idleTime() > this.client.timeout) {
        throw this.client.timeoutError(`deliver from queue ${quote(this.queue)}`);
      }
      await this.client.sleep((ready ?? 0) > PREFETCH ? 5 * POLL_INTERVAL : POLL_INTERVAL);
    }
  }

  private async flush(): Promise<void> {
    await Promise.all(this.inFlight);
    if (this.failure) throw this.failure.error;
  }

  private idleTime(): number {
    return this.client.now() - this.lastDeliveryAt;
  }

  private move(delivery: Delivery): void {
    this.lastDeliveryAt = this.client.now();
    this.unmoved.add(delivery);
    if (this.failure) return;
    const moving: Promise<void> = this.publish(this.createCopy(delivery))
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

  /** The copy keeps the original routing key and `CC` header, because the new queue may dead-letter with them. */
  private createCopy(delivery: Delivery): PreparedMessage {
    const { content, properties, encodedProperties, ...address } = restoreOriginal(delivery);
    // A retried or replayed message may have arrived with the queue's name as its routing key, so restore the original.
    const routingKey = deadLetterKeyOf(address, properties.headers, this.migratedQueue);
    const CC = properties.headers[Header.queue] === this.migratedQueue && properties.headers[Header.cc];
    const { [EXPIRATION_HEADER]: savedExpiration, ...own } = properties.headers;
    const hasSavedExpiration =
      this.direction === 'back' && typeof savedExpiration === 'string' && /^\d{1,12}$/.test(savedExpiration);
    const expiration = hasSavedExpiration ? savedExpiration : properties.expiration;
    // RabbitMQ only accepts a `userId` that is the publishing user. One restored from a header is not trusted.
    const isOwnUserId = this.client.settings.connection.nodes.every(
      ({ username }) => username === delivery.properties.userId,
    );
    const headers = {
      ...own,
      ...(Array.isArray(CC) && CC.every(isShortString) && { CC }),
      ...(properties.userId !== undefined && !isOwnUserId && { [Header.userId]: properties.userId }),
      ...(this.direction === 'out' && { [EXPIRATION_HEADER]: expiration }),
      [Header.movedFrom]: exchangeBeforeMigration(address.exchange, own),
    };
    const kept = {
      ...properties,
      headers,
      userId: isOwnUserId ? properties.userId : undefined,
      expiration: this.direction === 'back' ? expiration : undefined,
    };
    return exactCopy(
      this.client,
      { content, properties: kept, encodedProperties },
      { exchange: this.exchange, routingKey },
    );
  }
}
