import type { Handler, SubscribeOptions, WithContract } from '../consuming/handlers/handler.js';
import type { RabbitContext } from '../consuming/handlers/rabbit-context.js';
import type { MessageContract } from '../message/contract.js';
import type { QueueKey } from '../message/typed-keys.js';
import type { Runtime } from '../runtime/runtime.js';

type ListenerOptions<Payload> = SubscribeOptions<Payload> & WithContract<MessageContract<unknown, Payload>>;

export interface RabbitSubscription {
  /** Resolves once the listener gets no more messages. Removing a queue's last handler stops its consumer. */
  unsubscribe(): Promise<void>;
}

/** Subscribes, pauses and resumes queues at run time. Queues are named by their keys in the configuration. */
export class RabbitConsumers {
  readonly #runtime: Runtime;

  /** @internal */
  constructor(runtime: Runtime) {
    this.#runtime = runtime;
  }

  /**
   * Like `@Subscribe`, without guards, pipes, interceptors or filters. Resolves once the queue is being consumed.
   * During start-up it resolves immediately, and the listener starts with the other handlers.
   *
   * @throws `INVALID_CONFIG` for an unknown queue, or a routing key that another handler already handles.
   */
  subscribe<Payload = unknown>(
    queue: QueueKey,
    listener: (payloads: Payload[], contexts: RabbitContext[]) => unknown,
    options: ListenerOptions<Payload> & Required<Pick<SubscribeOptions, 'batch'>>,
  ): Promise<RabbitSubscription>;
  subscribe<Payload = unknown>(
    queue: QueueKey,
    listener: (payload: Payload, ctx: RabbitContext) => unknown,
    options?: ListenerOptions<Payload>,
  ): Promise<RabbitSubscription>;
  async subscribe(
    queue: QueueKey,
    listener: (payload: never, ctx: never) => unknown,
    options: SubscribeOptions = {},
  ): Promise<RabbitSubscription> {
    const handler: Handler = {
      name: listener.name || 'a listener',
      options,
      run: listener as Handler['run'],
    };
    return { unsubscribe: await this.#runtime.consumers.add(queue, handler) };
  }

  /**
   * Pauses a queue. Resolves once no new handler call will start. Running ones finish; other deliveries are requeued.
   *
   * @throws `INVALID_CONFIG` for an auto-delete queue, which RabbitMQ deletes when its last consumer is cancelled.
   */
  pause(queue: QueueKey): Promise<void> {
    return this.#runtime.consumers.pause(queue);
  }

  /**
   * Resumes a paused queue, and resolves once it is being consumed. If handlers from before the pause are still
   * running, it resolves immediately, and consuming starts when they have finished or timed out.
   */
  resume(queue: QueueKey): Promise<void> {
    return this.#runtime.consumers.resume(queue);
  }

  /** Pauses every queue, and resolves once running handlers have finished, or at `shutdown.timeout`. */
  drain(): Promise<void> {
    return this.#runtime.consumers.drain();
  }
}
