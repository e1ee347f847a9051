import type { RabbitOptions } from '../nest/rabbit-module-options.js';

/** The options that a server and a client take beyond those of any connection. */
export const MICROSERVICE_KEYS = ['queue', 'exchange'];

export interface RabbitServerOptions extends RabbitOptions {
  /** The key of the queue to consume, in the configuration. */
  readonly queue: string;
  /**
   * The key of an exchange. For a message from it the pattern is the routing key, which the broker's topic
   * permissions cover, and not what the body claims. The queue's bindings are in the configuration.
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
