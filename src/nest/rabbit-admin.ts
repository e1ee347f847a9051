import { type AsyncApiInfo, buildAsyncApiDocument } from '../admin/asyncapi.js';
import type { DeadLetterTriage, OverviewOptions, QueueOverview } from '../admin/dead-letters/triage.js';
import type { TopologyConfig } from '../config/rabbit-config.js';
import type { Runtime } from '../runtime/runtime.js';
import type { QueueCounts } from '../transport/transport.js';

/**
 * Manages queues and exchanges. A queue is named by its key in the configuration, or else by its name on the broker. A
 * call fails with `CONNECTION_FAILED` if the broker does not answer within `connection.connectTimeout`.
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
   * Returns an AsyncAPI 3 document of the topology, the handlers and their schemas. Handlers are included once the app
   * has started. The call needs no broker, and the document contains no broker address or password.
   */
  asyncApi(info: AsyncApiInfo = {}): Record<string, unknown> {
    return buildAsyncApiDocument(this.#runtime.plan, this.#runtime.consumers.handlerSummaries(), info);
  }

  /** Counts the queue's ready messages and its consumers. Rejects with `REFUSED` if the queue does not exist. */
  inspect(queue: string): Promise<QueueCounts> {
    return this.#runtime.ensureOpening().admin.inspect(queue);
  }

  /** Deletes the queue's ready messages, and resolves to how many were deleted. */
  purge(queue: string): Promise<number> {
    return this.#runtime.ensureOpening().admin.purge(queue);
  }

  /** Counts the ready and the parked messages of each configured queue, most parked first. It reads no message. */
  overview(options?: OverviewOptions): Promise<QueueOverview[]> {
    return this.#runtime.ensureOpening().admin.overview(options);
  }

  /**
   * Gives access to this queue's parked (failed) messages, to group, list, edit, replay or discard them. `list`,
   * `replay` and `discard` fail with `REFUSED` if the parking queue does not exist.
   *
   * @throws `INVALID_CONFIG` for a `perInstance` queue, which has no parking queue.
   */
  deadLetters(queue: string): DeadLetterTriage {
    return this.#runtime.ensureOpening().admin.deadLetters(queue);
  }
}
