import type { RabbitContext } from '../consuming/handlers/rabbit-context.js';
import type { Publisher } from '../publishing/publisher.js';
import { ignore } from '../util/async.js';
import { type RecordOptions, toPublishOptions } from './rmq-record-options.js';

/** A handler may keep a message and later ack it through another message's channel, so each message's own is recorded. */
const channelByMessage = new WeakMap<object, RmqChannelAdapter>();

/**
 * Replaces the amqplib channel in `RmqContext.getChannelRef()`, for controllers that ack and publish manually. An ack
 * or nack is delayed until the broker has confirmed what the handler published before it.
 */
export class RmqChannelAdapter {
  /** The amqplib-style message that `RmqContext.getMessage()` returns. */
  readonly message: object;
  readonly #ctx: RabbitContext;
  readonly #publisher: Publisher;
  readonly #publishes: Promise<unknown>[] = [];
  #hasReturned = false;

  constructor(ctx: RabbitContext, publisher: Publisher) {
    const { content, properties, exchange, routingKey } = ctx;
    this.#ctx = ctx;
    this.#publisher = publisher;
    const redelivered = ctx.redelivered || ctx.attempt > 1;
    this.message = { content, properties, fields: { exchange, routingKey, redelivered } };
    channelByMessage.set(this.message, this);
  }

  ack(message: object): void {
    this.#settle(message, (ctx) => ctx.ack());
  }

  nack(message: object, _allUpTo?: boolean, requeue?: boolean): void {
    this.reject(message, requeue);
  }

  /** A requeue becomes a retry, so that a message that always fails is parked in the end. */
  reject(message: object, requeue = true): void {
    this.#settle(message, (ctx) => (requeue ? ctx.retry() : ctx.reject()));
  }

  publish(exchange: string, routingKey: string, content: Buffer, options?: RecordOptions): boolean {
    // As in amqplib, an unroutable message is not an error unless the `mandatory` option is set.
    const publishOptions = toPublishOptions({ mandatory: false, ...options });
    const sent = this.#publisher.publish(exchange, routingKey, content, publishOptions);
    sent.catch(ignore);
    this.#publishes.push(sent);
    return true;
  }

  sendToQueue(queue: string, content: Buffer, options?: RecordOptions): boolean {
    return this.publish('', queue, content, { mandatory: true, ...options });
  }

  /** Called after the handler has returned. Rejects if the broker did not confirm a message that it published. */
  async waitForConfirms(): Promise<void> {
    this.#hasReturned = true;
    await Promise.all(this.#publishes);
  }

  #settle(message: object, settle: (ctx: RabbitContext) => void): void {
    const ctx = (channelByMessage.get(message) ?? this).#ctx;
    if (this.#publishes.length === 0) return settle(ctx);
    const isLate = this.#hasReturned;
    Promise.all(this.#publishes).then(
      () => settle(ctx),
      // If the handler is still running, no retry is needed here: `waitForConfirms` will fail the attempt.
      () => isLate && ctx.retry(),
    );
  }
}
