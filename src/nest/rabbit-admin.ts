import type { TopologyConfig } from '../config/rabbit-config.js';
import type { Runtime } from '../runtime/runtime.js';
import type { QueueCounts } from '../transport/transport.js';

/**
 * Works on the broker's objects. A queue is named by its key in the configuration, or else by its name on the
 * broker. A call that the broker has not answered within `connection.connectTimeout` fails with `CONNECTION_FAILED`.
 */
export class RabbitAdmin {
  readonly #runtime: Runtime;

  /** @internal */
  constructor(runtime: Runtime) {
    this.#runtime = runtime;
  }

  /**
   * Adds exchanges and queues to the configuration, and declares them now and after every reconnect.
   *
   * @throws `INVALID_CONFIG`, `TOPOLOGY_MISMATCH` or `ACCESS_REFUSED`.
   */
  declare(config: TopologyConfig): Promise<void> {
    return this.#runtime.opened().declare({ config });
  }

  /** @throws `REFUSED` if the queue does not exist. */
  inspect(queue: string): Promise<QueueCounts> {
    return this.#runtime.opened().admin.inspect(queue);
  }

  /** Deletes the queue's ready messages, and resolves to their number. */
  purge(queue: string): Promise<number> {
    return this.#runtime.opened().admin.purge(queue);
  }
}
