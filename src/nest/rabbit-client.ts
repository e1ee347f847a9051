import { defer, type Observable } from 'rxjs';
import type { MessageContract, RpcContract } from '../message/contract.js';
import type { MessageHeaders } from '../message/message.js';
import type { ExchangeKey, QueueKey } from '../message/typed-keys.js';
import type { CallArguments } from '../publishing/prepare.js';
import type { BatchMessage, PublishOptions, PublishResult } from '../publishing/publish-options.js';
import type { RabbitTransaction } from '../publishing/transaction.js';
import { keepCallHeaders } from '../rpc/keep-call-headers.js';
import type { RequestOptions } from '../rpc/requester.js';
import type { Runtime } from '../runtime/runtime.js';

/**
 * Publishes messages and sends RPC requests. An exchange or a queue is named by its key in the configuration, or else
 * by its name on the broker. Every call has a timeout, and a failed call rejects with a `RabbitError`.
 */
export class RabbitClient {
  readonly #runtime: Runtime;
  #hasWarnedOfPropagate = false;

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
  /** Publishes to the contract's exchange and routing key. A payload that fails its schema is `INVALID_MESSAGE`. */
  publish<Payload>(
    contract: MessageContract<Payload, unknown>,
    payload: NoInfer<Payload>,
    options?: PublishOptions,
  ): Promise<PublishResult>;
  publish(...args: CallArguments<PublishOptions>): Promise<PublishResult> {
    return this.#runtime.ensureOpening().publisher.publish(...args);
  }

  /** Like `publish`, but sends directly to one queue, through the default exchange. */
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
   * Sends an RPC request and resolves to its reply. With the exchange `''`, the routing key names a queue. A request
   * that has been written to the connection is never sent again.
   *
   * @throws The handler's `RpcError`, `RPC_TIMEOUT`, `RPC_INTERRUPTED`, or an error of `publish` except `UNCONFIRMED`.
   */
  request<Reply = unknown>(
    exchange: ExchangeKey,
    routingKey: string,
    payload: unknown,
    options?: RequestOptions,
  ): Promise<Reply>;
  /** Sends a request by contract. A reply that fails the contract's schema is an `RpcError` with code `INVALID_REPLY`. */
  request<Request, Reply>(
    contract: RpcContract<Request, unknown, unknown, Reply>,
    payload: NoInfer<Request>,
    options?: RequestOptions,
  ): Promise<Reply>;
  request(...args: CallArguments<RequestOptions>): Promise<unknown> {
    return this.#runtime.ensureOpening().requester.request(...args);
  }

  /** Like `request`, for a stream of replies. Each subscription sends one request, and `timeout` applies to each item. */
  stream<Item = unknown>(
    exchange: ExchangeKey,
    routingKey: string,
    payload: unknown,
    options?: RequestOptions,
  ): Observable<Item>;
  /** Streams the replies to a request by contract. The contract's `reply` schema describes each item. */
  stream<Request, Item>(
    contract: RpcContract<Request, unknown, unknown, Item>,
    payload: NoInfer<Request>,
    options?: RequestOptions,
  ): Observable<Item>;
  stream(...args: CallArguments<RequestOptions>): Observable<unknown> {
    const replies = defer(() => this.#runtime.ensureOpening().requester.stream(...args));
    return keepCallHeaders(replies, this.#runtime.propagation);
  }

  /**
   * Commits the messages that `work` publishes on `tx` in one AMQP transaction, within `publish.timeout`, and resolves
   * to the result of `work`. If `work` throws, nothing is sent. A transaction is far slower than `publishBatch`. It is
   * not atomic if a message is unroutable or a queue rejects it, and RabbitMQ does not report a quorum queue's
   * rejection.
   */
  transaction<T>(work: (tx: RabbitTransaction) => T | Promise<T>): Promise<T> {
    return this.#runtime.ensureOpening().transaction(work);
  }

  /**
   * Runs `work`, and adds these headers to everything that it publishes, also after an `await`. Only the headers that
   * `propagate` lists are taken. A nested call adds to the outer one, and the value `undefined` removes a header.
   *
   * @throws `INVALID_MESSAGE` if a header's value cannot be sent.
   */
  withHeaders<T>(headers: Readonly<MessageHeaders>, work: () => T): T {
    const { propagation, eventLogger } = this.#runtime;
    if (propagation) return propagation.withHeaders(headers, work);
    if (!this.#hasWarnedOfPropagate) {
      this.#hasWarnedOfPropagate = true;
      const line =
        'withHeaders has no effect. List its headers in the configuration, as in propagate: [x-tenant]';
      eventLogger.write('warn', 'warnings about withHeaders', line);
    }
    return work();
  }

  /** The propagated headers that a publish would get now, for a logger for example. Empty if there are none. */
  currentHeaders(): MessageHeaders {
    return this.#runtime.propagation?.current() ?? {};
  }
}
