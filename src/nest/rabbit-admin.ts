import type { DeadLetters } from '../admin/dead-letters/parking-queue.js';
import { type AsyncApiInfo, buildAsyncApiDocument } from '../admin/asyncapi.js';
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
    return this.#runtime.ensureOpening().declare({ config });
  }

  /**
   * An AsyncAPI 3 document of the topology, and of the handlers with their schemas. Handlers are known once the
   * app has started. It needs no broker, and holds no address or password.
   */
  asyncApi(info: AsyncApiInfo = {}): Record<string, unknown> {
    return buildAsyncApiDocument(this.#runtime.plan, this.#runtime.consumers.handlerSummaries(), info);
  }

  /** @throws `REFUSED` if the queue does not exist. */
  inspect(queue: string): Promise<QueueCounts> {
    return this.#runtime.ensureOpening().admin.inspect(queue);
  }

  /** Deletes the queue's ready messages, and resolves to their number. */
  purge(queue: string): Promise<number> {
    return this.#runtime.ensureOpening().admin.purge(queue);
  }

  /**
   * What this queue has parked, to list, replay or discard. Those calls fail with `REFUSED` if its parking queue
   * does not exist.
   *
   * @throws `INVALID_CONFIG` for a `perInstance` queue, which parks nothing.
   */
  deadLetters(queue: string): DeadLetters {
    return this.#runtime.ensureOpening().admin.deadLetters(queue);
  }
}
