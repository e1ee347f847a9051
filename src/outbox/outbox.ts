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
  type PublisherDependencies,
} from '../publishing/prepare.js';
import type { PublishOptions, PublishResult } from '../publishing/publish-options.js';
import type { CallLimits } from '../transport/transport.js';
import { deferred } from '../util/async.js';
import { systemClock } from '../util/clock.js';
import { onDeadline } from '../util/deadline.js';
import { abortedError, RabbitError } from '../util/errors.js';

type Write = (tx: SqlTransaction, message: OutgoingMessage, delay: number) => Promise<void>;

/** Publishes as part of a database transaction: a message is sent if that commits, and never if it does not. */
export class Outbox {
  readonly #pool: Pool;
  readonly #dependencies: PublisherDependencies;
  readonly #write: Write;

  /** @internal */
  constructor(pool: Pool, dependencies: PublisherDependencies, write: Write) {
    this.#pool = pool;
    this.#dependencies = dependencies;
    this.#write = write;
  }

  /**
   * Checks and encodes the message as `RabbitClient.publish` does, and writes it in `tx`. After the commit it is
   * published at least once, always with the same id. A delay counts from this call. Await it before the commit,
   * and roll back if it fails.
   *
   * @throws `INVALID_MESSAGE`; `NOT_SENT` if a schema or middleware outlasts the deadline; `UNCONFIRMED` or `ABORTED`
   * if the wait for the database ends; or what `tx` throws.
   */
  publish(
    tx: SqlTransaction,
    exchange: ExchangeKey,
    routingKey: string,
    payload: unknown,
    options?: PublishOptions,
  ): Promise<PublishResult>;
  /** The same, to the contract's address. A payload that fails its schema is `INVALID_MESSAGE`. */
  publish<Payload>(
    tx: SqlTransaction,
    contract: MessageContract<Payload, unknown>,
    payload: NoInfer<Payload>,
    options?: PublishOptions,
  ): Promise<PublishResult>;
  async publish(tx: SqlTransaction, ...args: CallArguments<PublishOptions>): Promise<PublishResult> {
    checkTransaction(tx);
    const publish = new PreparedPublish(this.#dependencies, parseCall(args));
    const { message, delay } = publish;
    return publish.send((_, limits) => writeRow(message, limits, () => this.#write(tx, message, delay)));
  }

  /** As `publish`, straight to one queue. */
  send(
    tx: SqlTransaction,
    queue: QueueKey,
    payload: unknown,
    options?: PublishOptions,
  ): Promise<PublishResult> {
    return this.publish(tx, '', queue, payload, options);
  }

  /**
   * Runs `work` in a transaction on the module's pool, for an app with no such helper of its own. Resolves after
   * the commit, to what `work` returned, and rolls back if it throws. Only the pool's own timeouts bound it.
   */
  transaction<T>(work: (tx: PoolClient) => T | Promise<T>): Promise<T> {
    return inTransaction(this.#pool, { begin: 'BEGIN', signal: new AbortController().signal }, work);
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
    `The database did not writeRow the message to ${describeAddress(message)} within ${timeout} ms. ` +
      'Roll the transaction back: if it commits, the message may be sent.',
  );
}
