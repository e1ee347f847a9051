import type { Handler, SubscribeOptions, WithContract } from '../consuming/handlers/handler.js';
import type { RabbitContext } from '../consuming/handlers/rabbit-context.js';
import type { MessageContract } from '../message/contract.js';
import type { QueueKey } from '../message/typed-keys.js';
import type { Runtime } from '../runtime/runtime.js';

type ListenerOptions<Payload> = SubscribeOptions<Payload> & WithContract<MessageContract<unknown, Payload>>;

export interface RabbitSubscription {
  /** Resolves once the listener gets no further message. Removing a queue's last handler stops its consumer. */
  unsubscribe(): Promise<void>;
}

/** Changes what is consumed while the app runs. Queues are named by their keys in the configuration. */
export class RabbitConsumers {
  readonly #runtime: Runtime;

  /** @internal */
  constructor(runtime: Runtime) {
    this.#runtime = runtime;
  }

  /**
   * As `@Subscribe`, without Nest's enhancers. Resolves once the queue is being consumed; during start-up, at
   * once, and the listener starts with the other handlers.
   *
   * @throws `INVALID_CONFIG` for an unknown queue, or a routing key that another handler takes.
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
   * Resolves once no further message starts. Running handlers finish, and the rest goes back to the queue.
   *
   * @throws `INVALID_CONFIG` for an auto-delete queue, which the broker would delete.
   */
  pause(queue: QueueKey): Promise<void> {
    return this.#runtime.consumers.pause(queue);
  }

  /**
   * Resolves once the queue is being consumed again. If handlers from before the pause are still running, it
   * resolves at once, and the queue is consumed when they have ended or timed out.
   */
  resume(queue: QueueKey): Promise<void> {
    return this.#runtime.consumers.resume(queue);
  }

  /** Pauses every queue, and resolves once running handlers have finished, or at `shutdown.timeout`. */
  drain(): Promise<void> {
    return this.#runtime.consumers.drain();
  }
}
