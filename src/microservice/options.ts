import type { RabbitOptions } from '../nest/rabbit-module-options.js';

/** The option keys that `RabbitServer` and `RabbitClientProxy` accept in addition to `RabbitOptions`. */
export const MICROSERVICE_KEYS = ['queue', 'exchange'];

export interface RabbitServerOptions extends RabbitOptions {
  /** The queue to consume, by its key in the configuration. */
  readonly queue: string;
  /**
   * An exchange, by its key. For its messages, the routing key selects the handler instead of the pattern in the body,
   * so RabbitMQ's topic permissions apply. The queue's bindings still come from the configuration.
   */
  readonly exchange?: string;
}

/** One of `queue` and `exchange` is required. Each is a key in the configuration, or a name on the broker. */
export interface RabbitClientProxyOptions extends RabbitOptions {
  /** Every message goes straight to this queue, unless `exchange` is set. */
  readonly queue?: string;
  /** Every message goes to this exchange, with its pattern as the routing key. */
  readonly exchange?: string;
}
