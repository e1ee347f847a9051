import { type CustomTransportStrategy, type MessageHandler, Server, Transport } from '@nestjs/microservices';
import { catchError, concat, defer, finalize, ignoreElements, isObservable, of, throwError } from 'rxjs';
import { BadMessage } from '../consuming/delivery/bad-message.js';
import { forEachValue } from '../consuming/handlers/iterable-results.js';
import type { RabbitContext } from '../consuming/handlers/rabbit-context.js';
import { isShortString } from '../message/header-table.js';
import { quote } from '../message/message.js';
import { checkOptions, invalidConfig } from '../nest/check-options.js';
import { exceptionToRpcError } from '../nest/exception-to-rpc-error.js';
import type { Runtime } from '../runtime/runtime.js';
import { matchesTopic, wordsOf } from '../topology/topic-pattern.js';
import { ignore } from '../util/async.js';
import { isEnvelope, NO_HANDLER } from './envelope.js';
import { EnvelopeResponder, isRequest } from './envelope-responder.js';
import { classifyError, ErrorCapturingContext } from './error-capture.js';
import { MICROSERVICE_KEYS, type RabbitServerOptions } from './options.js';
import { RestartableRuntime } from './restartable-runtime.js';
import { RmqChannelAdapter } from './rmq-channel-adapter.js';

interface Match {
  readonly pattern: string;
  readonly data: unknown;
  readonly handler: MessageHandler | null | undefined;
}

/**
 * A transport strategy for `@EventPattern` and `@MessagePattern` controllers, compatible with Nest's own RabbitMQ
 * transport. A failed event is retried and then parked. A failed request gets an error reply, and is never retried.
 */
export class RabbitServer extends Server implements CustomTransportStrategy {
  /** Makes Nest give this server the handlers that are bound to `Transport.RMQ`, and not those of other transports. */
  override transportId: Transport | symbol = Transport.RMQ;
  readonly #queue: string;
  readonly #exchange: string | undefined;
  readonly #core: RestartableRuntime;

  /** Throws `INVALID_CONFIG`. */
  constructor(options: RabbitServerOptions) {
    super();
    checkOptions('RabbitServer', options, MICROSERVICE_KEYS);
    if (!options.queue) throw invalidConfig('RabbitServer needs a queue to consume.');
    this.#queue = options.queue;
    this.#core = new RestartableRuntime(options, (status) => this._status$.next(status));
    const { exchange } = options;
    const { exchanges } = this.#core.runtime.plan;
    this.#exchange = exchange?.startsWith('amq.') ? exchange : exchanges.get(exchange ?? '')?.name;
    if (exchange !== undefined && this.#exchange === undefined) {
      throw invalidConfig(
        `RabbitServer takes exchange ${quote(exchange)}, which is not in the configuration. Add it under exchanges.`,
      );
    }
  }

  listen(callback: (error?: unknown) => void): void {
    this.#core.open((runtime) => this.#start(runtime)).then(() => callback(), callback);
  }

  /** Stops consuming, lets handlers finish and disconnects, all within `shutdown.timeout`. */
  close(): Promise<void> {
    return this.#core.close();
  }

  /** Listens for a connection event: `connect`, `disconnect`, `blocked` or `unblocked`. */
  on(event: string, listener: Function): void {
    this.#core.on(event, listener);
  }

  /** Always throws, because the underlying amqplib objects are not exposed. */
  unwrap(): never {
    return this.#core.unwrap();
  }

  async #start(runtime: Runtime): Promise<void> {
    const queue = this.#queue;
    const responder = new EnvelopeResponder(runtime.consumerDependencies, exceptionToRpcError);
    runtime.consumers.register(queue, {
      name: 'RabbitServer',
      options: runtime.plan.queues.get(queue)?.consume.ack === 'manual' ? { ack: 'manual' } : {},
      responder,
      run: (body, ctx) => this.#handleMessage(body, ctx as RabbitContext, runtime, responder),
    });
    await runtime.open();
    await runtime.startConsuming();
  }

  async #handleMessage(
    body: unknown,
    ctx: RabbitContext,
    runtime: Runtime,
    responder: EnvelopeResponder,
  ): Promise<unknown> {
    const { pattern, data, handler } = this.#findHandler(body, ctx);
    if (!handler) {
      responder.callerErrors.set(ctx, NO_HANDLER);
      throw new BadMessage('unhandled', `no handler takes the pattern ${quote(pattern.slice(0, 255))}`);
    }

    const channel = new RmqChannelAdapter(ctx, runtime.publisher);
    const context = new ErrorCapturingContext([channel.message, channel, pattern]);
    const result = await this.#callHandler(handler, data, context);
    const values = (isObservable(result) ? result : of(result)).pipe(
      catchError((filtered: unknown) => {
        responder.callerErrors.set(ctx, filtered);
        throw context.thrown.length > 0 ? classifyError(context.thrown[0], data) : filtered;
      }),
      finalize(() => this.onProcessingEndHook?.(this.transportId, context)),
    );
    const confirmed = defer(() => channel.waitForConfirms()).pipe(ignoreElements());
    if (isRequest(ctx) && isObservable(result)) return concat(values, confirmed);

    await forEachValue(concat(values, confirmed), ignore, ctx.signal);
    // An exception filter may turn a request's error into a reply, but a failed event must still be retried.
    if (!isRequest(ctx) && context.thrown.length > 0) throw classifyError(context.thrown[0], data);
    return result;
  }

  /** Calls the handler inside Nest's instrumentation hook, if there is one. Early releases of Nest 11 have none. */
  #callHandler(handler: MessageHandler, data: unknown, context: ErrorCapturingContext): Promise<unknown> {
    return new Promise((resolve) => {
      const call = async (): Promise<void> =>
        resolve(await handler(data, context).catch((error: unknown) => throwError(() => error)));
      if (this.onProcessingStartHook) this.onProcessingStartHook(this.transportId, context, call);
      else void call();
    });
  }

  #findHandler(body: unknown, ctx: RabbitContext): Match {
    const { routingKey } = ctx;
    if (!isEnvelope(body)) {
      // As in Nest's own transport, a handler without a pattern receives the messages that have no Nest envelope.
      const handler = this.#findByKey(routingKey) ?? this.messageHandlers.get(undefined as never);
      return { pattern: routingKey, data: body, handler };
    }
    if (ctx.exchange === this.#exchange)
      return { pattern: routingKey, data: body.data, handler: this.#findByKey(routingKey) };
    const pattern = typeof body.pattern === 'string' ? body.pattern : JSON.stringify(body.pattern);
    return {
      pattern,
      data: body.data,
      handler: this.getHandlerByPattern(pattern) ?? this.#findByKey(pattern),
    };
  }

  /** Like Nest, prefers the handler whose pattern equals the key, and then the first whose wildcards match it. */
  #findByKey(key: string): MessageHandler | undefined {
    const exact = this.messageHandlers.get(key);
    if (exact || !isShortString(key)) return exact;
    const words = wordsOf(key);
    for (const [pattern, handler] of this.messageHandlers) {
      if (typeof pattern === 'string' && matchesTopic(wordsOf(pattern), words)) return handler;
    }
    return undefined;
  }
}
