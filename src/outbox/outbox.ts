import type { Pool, PoolClient } from 'pg';
import type { MessageContract } from '../message/contract.js';
import { describeAddress, type OutgoingMessage } from '../message/message.js';
import type { ExchangeKey, QueueKey } from '../message/typed-keys.js';
import { checkTransaction, inTransaction, type SqlTransaction } from '../postgres/transactions.js';
import {
  type CallArguments,
  invalidMessage,
  parseCall,
  PreparedPublish,
  type PublishCall,
  type PublisherDependencies,
} from '../publishing/prepare.js';
import type { PublishResult } from '../publishing/publish-options.js';
import type { CallLimits } from '../transport/transport.js';
import { deferred } from '../util/async.js';
import { systemClock } from '../util/clock.js';
import { onDeadline } from '../util/deadline.js';
import { abortedError, RabbitError } from '../util/errors.js';
import {
  checkScheduleId,
  checkScheduleTime,
  type OutboxPublishOptions,
  type ScheduleFilter,
  type ScheduleTime,
} from './schedules/schedule-input.js';
import type { ScheduledMessage, Schedules } from './schedules/schedules.js';

type Write = (tx: SqlTransaction, message: OutgoingMessage, delay: number) => Promise<void>;

/** Publishes messages as part of a database transaction: they are sent if it commits, and never if it rolls back. */
export class Outbox {
  readonly #pool: Pool;
  readonly #dependencies: PublisherDependencies;
  readonly #write: Write;
  readonly #schedules: Schedules;

  /** @internal */
  constructor(pool: Pool, dependencies: PublisherDependencies, write: Write, schedules: Schedules) {
    this.#pool = pool;
    this.#dependencies = dependencies;
    this.#write = write;
    this.#schedules = schedules;
  }

  /**
   * Validates and encodes the message like `RabbitClient.publish`, and writes it to the outbox table in `tx`. After the
   * commit it is published at least once, always with the same id. A delay counts from this call. Await this call
   * before committing, and roll back if it fails. With a `scheduleId`, the message can be cancelled until it is due.
   *
   * @throws `INVALID_MESSAGE`; `NOT_SENT` if validation or middleware times out; `UNCONFIRMED` if the database write
   * times out; `ABORTED` if the signal aborts; or any error from `tx`.
   */
  publish(
    tx: SqlTransaction,
    exchange: ExchangeKey,
    routingKey: string,
    payload: unknown,
    options?: OutboxPublishOptions,
  ): Promise<PublishResult>;
  /** Publishes to the contract's exchange and routing key. A payload that fails its schema is `INVALID_MESSAGE`. */
  publish<Payload>(
    tx: SqlTransaction,
    contract: MessageContract<Payload, unknown>,
    payload: NoInfer<Payload>,
    options?: OutboxPublishOptions,
  ): Promise<PublishResult>;
  async publish(tx: SqlTransaction, ...args: CallArguments<OutboxPublishOptions>): Promise<PublishResult> {
    checkTransaction(tx);
    const call = parseCall(args);
    if (call.options.scheduleId !== undefined) return this.#schedule(tx, call);
    const publish = new PreparedPublish(this.#dependencies, call);
    const { message, delay } = publish;
    return publish.send((_, limits) => writeRow(message, limits, () => this.#write(tx, message, delay)));
  }

  /** Like `publish`, but sends directly to one queue, through the default exchange. */
  send(
    tx: SqlTransaction,
    queue: QueueKey,
    payload: unknown,
    options?: OutboxPublishOptions,
  ): Promise<PublishResult> {
    return this.publish(tx, '', queue, payload, options);
  }

  /**
   * Cancels the message that waits under `scheduleId`. Resolves to true if, once `tx` commits, it will never be sent.
   * Resolves to false if none was waiting: it was never written, was cancelled before, or is sent or about to be.
   *
   * @throws `INVALID_MESSAGE` for a bad id, or any error from `tx`.
   */
  async cancel(tx: SqlTransaction, scheduleId: string): Promise<boolean> {
    checkTransaction(tx);
    return this.#schedules.cancel(tx, checkScheduleId(scheduleId));
  }

  /**
   * Gives the message that waits under `scheduleId` a new time, and keeps its `messageId`. A `delay` counts from this
   * call. Resolves to true if, once `tx` commits, it is sent at the new time only, and to false if none was waiting.
   *
   * @throws `INVALID_MESSAGE` for a bad id or time, or any error from `tx`.
   */
  async reschedule(tx: SqlTransaction, scheduleId: string, time: ScheduleTime): Promise<boolean> {
    checkTransaction(tx);
    const due = checkScheduleTime(time, this.#dependencies.clock.now());
    return this.#schedules.reschedule(tx, checkScheduleId(scheduleId), due);
  }

  /** Lists the committed messages that wait under a `scheduleId`, the earliest first. It uses a pool connection. */
  scheduled(filter?: ScheduleFilter): Promise<ScheduledMessage[]> {
    return this.#schedules.list(filter);
  }

  /**
   * Runs `work` in a transaction on the module's pool, and resolves to its result after the commit. Rolls back if
   * `work` throws. It is for apps without their own transaction helper, and has no timeout other than the pool's.
   */
  transaction<T>(work: (tx: PoolClient) => T | Promise<T>): Promise<T> {
    return inTransaction(this.#pool, { begin: 'BEGIN', signal: new AbortController().signal }, work);
  }

  #schedule(tx: SqlTransaction, call: PublishCall<OutboxPublishOptions>): Promise<PublishResult> {
    const {
      scheduleId,
      deliverAt,
      delay = deliverAt === undefined ? 0 : undefined,
      ...options
    } = call.options;
    const id = checkScheduleId(scheduleId);
    const due = checkScheduleTime({ delay, deliverAt }, this.#dependencies.clock.now());
    const publish = new PreparedPublish(this.#dependencies, { ...call, options });
    const { message } = publish;
    return publish.send((_, limits) =>
      writeRow(message, limits, () => this.#schedules.write(tx, id, message, due)),
    );
  }
}

async function writeRow(
  message: OutgoingMessage,
  { timeout, spent = 0, signal }: CallLimits,
  write: () => Promise<void>,
): Promise<void> {
  if (signal?.aborted) throw abortedError(signal, false);
  if (`${message.exchange}${message.routingKey}`.includes('\0'))
    throw invalidMessage(message, 'PostgreSQL cannot store an address with a NUL character');

  const { promise, resolve, reject } = deferred();
  const cancel = onDeadline(systemClock, timeout - spent, signal, (cause) =>
    reject(cause === 'timeout' ? writeTimeoutError(message, timeout) : abortedError(signal, true)),
  );
  write().then(resolve, reject);
  await promise.finally(cancel);
}

function writeTimeoutError(message: OutgoingMessage, timeout: number): RabbitError {
  return new RabbitError(
    'UNCONFIRMED',
    `The database did not write the message to ${describeAddress(message)} within ${timeout} ms. ` +
      'Roll the transaction back: if it commits, the message may be sent.',
  );
}
