import { randomUUID } from 'node:crypto';
import type { OnApplicationShutdown } from '@nestjs/common';
import { ClientProxy, type ReadPacket, RmqRecord, type WritePacket } from '@nestjs/microservices';
import { defer, lastValueFrom, type Observable } from 'rxjs';
import { messageOf } from '../message/errors.js';
import { printable } from '../message/message.js';
import { checkOptions, misuse } from '../nest/check-options.js';
import type { Request } from '../rpc/requester.js';
import { LogThrottle } from '../runtime/log-throttle.js';
import { Endpoint } from './endpoint.js';
import { asReply } from './envelope.js';
import { OWN_KEYS, type RabbitClientProxyOptions } from './options.js';
import { toPublishOptions } from './record-options.js';

/**
 * A Nest client on the wire format of Nest's own RabbitMQ transport. `emit()` completes once the broker has
 * confirmed the message and a queue has taken it; `send()` fails after `rpc.timeout` without a reply.
 */
export class RabbitClientProxy
  extends ClientProxy<Record<string, Function>>
  implements OnApplicationShutdown
{
  readonly #options: RabbitClientProxyOptions;
  readonly #endpoint: Endpoint;
  readonly #throttle: LogThrottle;
  readonly #emitting = new Set<Promise<unknown>>();

  /** Throws `INVALID_CONFIG`. It connects at the first message, or at `connect()`. */
  constructor(options: RabbitClientProxyOptions) {
    super();
    checkOptions('RabbitClientProxy', options, OWN_KEYS);
    if (!options.queue && !options.exchange)
      throw misuse('RabbitClientProxy needs a queue or an exchange to send to.');
    this.#options = options;
    this.#endpoint = new Endpoint(options, (status) => this._status$.next(status));
    const { runtime, logger } = this.#endpoint;
    this.#throttle = new LogThrottle(runtime.transport.clock, (line) => logger.error(line));
  }

  connect(): Promise<void> {
    return this.#endpoint.open((runtime) => runtime.open());
  }

  /** Waits for the events that are on their way, and disconnects. */
  async close(): Promise<void> {
    await Promise.all(this.#emitting);
    await this.#endpoint.close();
    this.#throttle.flush();
  }

  onApplicationShutdown(): Promise<void> {
    return this.close();
  }

  /** Sends at once, with or without a subscriber. A failure that has no subscriber is logged. */
  override emit<Result = unknown, Input = unknown>(pattern: unknown, data: Input): Observable<Result> {
    const sent = lastValueFrom(super.emit<Result, Input>(pattern, data));
    let isWatched = false;
    const settled = sent
      .catch((error: unknown) => {
        if (!isWatched && this.#throttle.allows('failed events'))
          this.#endpoint.logger.error(
            printable(`An emit() without a subscriber failed: ${messageOf(error)}`),
          );
      })
      .finally(() => this.#emitting.delete(settled));
    this.#emitting.add(settled);
    return defer(() => {
      isWatched = true;
      return sent;
    });
  }

  /** The events are `connect`, `disconnect`, `blocked` and `unblocked`. */
  override on(event: string, listener: Function): void {
    this.#endpoint.on(event, listener);
  }

  /** Always throws: the driver is not exposed. */
  unwrap(): never {
    return this.#endpoint.unwrap();
  }

  protected async dispatchEvent<T>(packet: ReadPacket): Promise<T> {
    const { exchange, routingKey, payload, options } = this.#wrap(packet);
    await this.#endpoint.runtime.publisher.publish(exchange, routingKey, payload, options);
    return undefined as T;
  }

  protected publish(packet: ReadPacket, callback: (packet: WritePacket) => void): () => void {
    const { requester } = this.#endpoint.runtime;
    const replies = requester.observe(this.#wrap(packet, randomUUID()), (emit) => (reply): boolean => {
      const { err, response, isDisposed } = asReply(requester.read(reply, {}));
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

  /** `metadata` is what a dispatch hook of Nest 12 has added. */
  #wrap({ pattern, data: given, metadata }: ReadPacket & { metadata?: object }, id?: string): Request {
    const { exchange = '', queue = '' } = this.#options;
    const { data, options } = given instanceof RmqRecord ? given : new RmqRecord<unknown>(given);
    return {
      exchange,
      routingKey: exchange === '' ? queue : String(this.normalizePattern(pattern as string)),
      payload: { pattern, data, id },
      options: toPublishOptions({ ...options, headers: { ...metadata, ...options?.headers } }),
    };
  }
}
