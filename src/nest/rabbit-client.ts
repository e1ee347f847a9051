import { defer, type Observable } from 'rxjs';
import type { MessageContract, RpcContract } from '../message/contract.js';
import type { ExchangeKey, QueueKey } from '../message/typed-keys.js';
import type { CallArguments } from '../publishing/prepare.js';
import type { BatchMessage, PublishOptions, PublishResult } from '../publishing/publish-options.js';
import type { RabbitTransaction } from '../publishing/transaction.js';
import type { RequestOptions } from '../rpc/requester.js';
import type { Runtime } from '../runtime/runtime.js';

/**
 * Publishes and sends requests. An exchange or a queue is named by its key in the configuration, or else by its
 * name on the broker. Every call settles by its deadline, and fails with a `RabbitError`.
 */
export class RabbitClient {
  readonly #runtime: Runtime;

  /** @internal */
  constructor(runtime: Runtime) {
    this.#runtime = runtime;
  }

  /**
   * Resolves once the broker has confirmed the message and a queue has taken it. Calls are pipelined, and a
   * message that is unconfirmed when the connection drops is sent again.
   *
   * @throws `INVALID_MESSAGE`, `UNROUTABLE`, `REFUSED`, `NOT_SENT`, `UNCONFIRMED` or `ABORTED`.
   */
  publish(
    exchange: ExchangeKey,
    routingKey: string,
    payload: unknown,
    options?: PublishOptions,
  ): Promise<PublishResult>;
  /** The same, to the contract's address. A payload that fails its schema is `INVALID_MESSAGE`. */
  publish<Payload>(
    contract: MessageContract<Payload, unknown>,
    payload: NoInfer<Payload>,
    options?: PublishOptions,
  ): Promise<PublishResult>;
  publish(...args: CallArguments<PublishOptions>): Promise<PublishResult> {
    return this.#runtime.ensureOpening().publisher.publish(...args);
  }

  /** As `publish`, straight to one queue. */
  send(queue: QueueKey, payload: unknown, options?: PublishOptions): Promise<PublishResult> {
    return this.publish('', queue, payload, options);
  }

  /**
   * Publishes all messages, in order, and resolves once all are confirmed. It is not atomic.
   *
   * @throws `BATCH_FAILED`, whose `results` has each message's outcome.
   */
  publishBatch(messages: readonly BatchMessage[]): Promise<PublishResult[]> {
    return this.#runtime.ensureOpening().publisher.publishBatch(messages);
  }

  /**
   * Sends a request and resolves to its reply. The exchange `''` addresses a queue. A request that was written
   * is never sent again.
   *
   * @throws The handler's `RpcError`; `RPC_TIMEOUT` or `RPC_INTERRUPTED`; or as `publish`, but for `UNCONFIRMED`.
   */
  request<Reply = unknown>(
    exchange: ExchangeKey,
    routingKey: string,
    payload: unknown,
    options?: RequestOptions,
  ): Promise<Reply>;
  /** The same, to the contract's address. A reply that fails its schema is an `RpcError` with code `INVALID_REPLY`. */
  request<Request, Reply>(
    contract: RpcContract<Request, unknown, unknown, Reply>,
    payload: NoInfer<Request>,
    options?: RequestOptions,
  ): Promise<Reply>;
  request(...args: CallArguments<RequestOptions>): Promise<unknown> {
    return this.#runtime.ensureOpening().requester.request(...args);
  }

  /** As `request`, for a handler that yields many replies. Each subscriber sends one request; `timeout` runs between items. */
  stream<Item = unknown>(
    exchange: ExchangeKey,
    routingKey: string,
    payload: unknown,
    options?: RequestOptions,
  ): Observable<Item>;
  /** The same, to the contract's address. Its `reply` describes each item. */
  stream<Request, Item>(
    contract: RpcContract<Request, unknown, unknown, Item>,
    payload: NoInfer<Request>,
    options?: RequestOptions,
  ): Observable<Item>;
  stream(...args: CallArguments<RequestOptions>): Observable<unknown> {
    return defer(() => this.#runtime.ensureOpening().requester.stream(...args));
  }

  /**
   * Commits what `work` publishes on `tx` in one AMQP transaction, under `publish.timeout`, and resolves to what
   * `work` returned. If `work` throws, nothing is sent. It is far slower than `publishBatch`, and not atomic when
   * a queue refuses its message or none matches. The broker does not report a quorum queue's refusal.
   */
  transaction<T>(work: (tx: RabbitTransaction) => T | Promise<T>): Promise<T> {
    return this.#runtime.ensureOpening().transaction(work);
  }
}
