import { randomUUID } from 'node:crypto';
import type { OnApplicationShutdown } from '@nestjs/common';
import { ClientProxy, type ReadPacket, RmqRecord, type WritePacket } from '@nestjs/microservices';
import { defer, lastValueFrom, Observable, throwError } from 'rxjs';
import { printable } from '../message/message.js';
import { checkOptions, invalidConfig } from '../nest/check-options.js';
import { keepCallHeaders } from '../rpc/keep-call-headers.js';
import type { RpcRequest } from '../rpc/requester.js';
import { LogThrottle } from '../runtime/log-throttle.js';
import { ignore } from '../util/async.js';
import { errorMessage } from '../util/errors.js';
import { toReplyEnvelope } from './envelope.js';
import { MICROSERVICE_KEYS, type RabbitClientProxyOptions } from './options.js';
import { RestartableRuntime } from './restartable-runtime.js';
import { toPublishOptions } from './rmq-record-options.js';

/**
 * A Nest `ClientProxy` that is compatible with Nest's own RabbitMQ transport. `emit()` completes once the message has
 * been routed to a queue and confirmed. `send()` fails if no reply arrives within `rpc.timeout`.
 */
export class RabbitClientProxy
  extends ClientProxy<Record<string, Function>>
  implements OnApplicationShutdown
{
  readonly #options: RabbitClientProxyOptions;
  readonly #core: RestartableRuntime;
  readonly #throttle: LogThrottle;
  readonly #pendingEmits = new Set<Promise<unknown>>();
  #connecting: Promise<void> | undefined;

  /** Throws `INVALID_CONFIG`. The client connects when it sends its first message, or when `connect()` is called. */
  constructor(options: RabbitClientProxyOptions) {
    super();
    checkOptions('RabbitClientProxy', options, MICROSERVICE_KEYS);
    if (!options.queue && !options.exchange)
      throw invalidConfig('RabbitClientProxy needs a queue or an exchange to send to.');
    this.#options = options;
    this.#core = new RestartableRuntime(options, (status) => this._status$.next(status));
    const { runtime, logger } = this.#core;
    this.#throttle = new LogThrottle(runtime.transport.clock, (line) => logger.error(line));
  }

  connect(): Promise<void> {
    if (this.#connecting) return this.#connecting;
    this.#connecting = this.#core
      .open((runtime) => runtime.open())
      .finally(() => (this.#connecting = undefined));
    // Avoid an unhandled rejection: the call that started connecting may fail early and never await this promise.
    this.#connecting.catch(ignore);
    return this.#connecting;
  }

  /** Waits for pending `emit()` calls to finish, and then disconnects. */
  async close(): Promise<void> {
    await Promise.all(this.#pendingEmits);
    await this.#core.close();
    this.#throttle.flush();
  }

  onApplicationShutdown(): Promise<void> {
    return this.close();
  }

  /** Publishes an event immediately, even without a subscriber. If nobody subscribes, a failure is logged. */
  override emit<Result = unknown, Input = unknown>(pattern: unknown, data: Input): Observable<Result> {
    let hasSubscriber = false;
    const log = (error: unknown): void => {
      if (!hasSubscriber && this.#throttle.allows('failed events'))
        this.#core.logger.error(printable(`An emit() without a subscriber failed: ${errorMessage(error)}`));
    };
    let sent: Promise<Result>;
    try {
      // Let Nest's `emit` reject a nil pattern or data. Otherwise bypass it: it awaits connect() with no timeout.
      sent =
        isNil(pattern) || isNil(data)
          ? lastValueFrom(super.emit<Result, Input>(pattern, data))
          : this.dispatchEvent(this.#packet(pattern, data));
    } catch (error) {
      // Emit the error synchronously, so that a burst of rejected calls holds no memory until the next tick.
      void Promise.resolve(error).then(log);
      return throwError(() => {
        hasSubscriber = true;
        return error;
      });
    }
    const settled = sent.catch(log).finally(() => this.#pendingEmits.delete(settled));
    this.#pendingEmits.add(settled);
    return defer(() => {
      hasSubscriber = true;
      return sent;
    });
  }

  /** Each subscription sends one request. Time spent waiting for a connection counts toward `rpc.timeout`. */
  // oxlint-disable-next-line no-explicit-any -- the default of Nest's own method, which programs rely on
  override send<Result = any, Input = unknown>(pattern: unknown, data: Input): Observable<Result> {
    if (isNil(pattern) || isNil(data)) return super.send(pattern, data);
    const replies = new Observable<Result>((observer) =>
      this.publish(this.#packet(pattern, data), this.createObserver(observer)),
    );
    return keepCallHeaders(replies, this.#core.runtime.propagation);
  }

  /** Listens for a connection event: `connect`, `disconnect`, `blocked` or `unblocked`. */
  override on(event: string, listener: Function): void {
    this.#core.on(event, listener);
  }

  /** Always throws, because the underlying amqplib objects are not exposed. */
  unwrap(): never {
    return this.#core.unwrap();
  }

  protected dispatchEvent<T>(packet: ReadPacket): Promise<T> {
    return this.#core.runtime.publisher.start(this.#toRequest(packet)).then(ignore) as Promise<T>;
  }

  protected publish(packet: ReadPacket, callback: (packet: WritePacket) => void): () => void {
    const { requester } = this.#core.runtime;
    const replies = requester.observe(this.#toRequest(packet, randomUUID()), (emit) => (reply): boolean => {
      const { err, response, isDisposed } = toReplyEnvelope(requester.decodeReply(reply, {}));
      if (err) throw err;
      if (response !== undefined) emit(response);
      return !isDisposed;
    });
    const subscription = replies.subscribe({
      next: (response) => callback({ response }),
      error: (err: unknown) => callback({ err }),
      complete: () => callback({ isDisposed: true }),
    });
    return () => subscription.unsubscribe();
  }

  /** Calls Nest 12's `createPacket`, which runs its dispatch hook. Nest 11 does not have that method. */
  #packet(pattern: unknown, data: unknown): ReadPacket {
    return this.createPacket?.(pattern, data) ?? { pattern, data };
  }

  /** Builds the outgoing message. Any `metadata` that Nest 12's dispatch hook has added is sent as headers. */
  #toRequest(
    { pattern, data: given, metadata }: ReadPacket & { metadata?: object },
    id?: string,
  ): RpcRequest {
    const { exchange = '', queue = '' } = this.#options;
    const { data, options } = given instanceof RmqRecord ? given : new RmqRecord<unknown>(given);
    return {
      connecting: this.connect(),
      exchange,
      routingKey: exchange === '' ? queue : String(this.normalizePattern(pattern as string)),
      payload: { pattern, data, id },
      options: toPublishOptions({ ...options, headers: { ...metadata, ...options?.headers } }),
    };
  }
}

function isNil(value: unknown): boolean {
  return value === undefined || value === null;
}
