import { type Message, quote } from '../../message/message.js';
import { queueArguments } from '../../topology/queue-arguments.js';
import type { RoutingGraph } from '../../topology/routing-graph.js';
import { RabbitError } from '../../util/errors.js';
import type { AdminClient } from '../admin-client.js';
import { inspectWhole } from '../partitioned-queue.js';
import { sizeInQueue } from '../readers/exact-copy.js';

const POLL_INTERVAL = 50;

/** Throttles a replay into a `drop-head` queue, which at its length limit silently drops its oldest messages. */
export class ReplayLimiter {
  private readonly maxLength: number;
  private readonly maxBytes: number;
  private readonly queueType: unknown;
  /** Bytes replayed since the queue was last seen empty. Infinite until then, as AMQP cannot report a queue's bytes. */
  private replayedBytes = Infinity;

  constructor(
    private readonly client: AdminClient,
    private readonly routing: RoutingGraph,
    private readonly queue: string,
  ) {
    const settings = routing.queues.get(queue);
    const args = settings ? queueArguments(settings, routing.isParkingQueue(queue)) : {};
    const dropsHead = settings?.type !== 'stream' && (args['x-overflow'] ?? 'drop-head') === 'drop-head';
    const limit = (name: string): number => (dropsHead ? Number(args[name] ?? Infinity) : Infinity);
    this.queueType = settings?.type;
    this.maxLength = limit('x-max-length');
    this.maxBytes = limit('x-max-length-bytes');
  }

  /** Returns how many of the leading messages fit into the queue. If none does, waits for consumers, then throws. */
  async reserve(wanted: readonly Message[], signal?: AbortSignal): Promise<number> {
    const { client, queue, maxLength, maxBytes } = this;
    if (maxLength === Infinity && maxBytes === Infinity) return wanted.length;
    for (const startedAt = client.now(); ; await client.sleep(POLL_INTERVAL)) {
      signal?.throwIfAborted();
      // The limit applies to each partition. Any of them may get the whole batch, so their sum is held to it.
      const { messages, consumers } = await inspectWhole(client, this.routing, queue);
      if (messages === 0) this.replayedBytes = 0;
      let count = 0;
      for (const message of wanted) {
        const bytes = sizeInQueue(client, this.queueType, message);
        if (messages + count >= maxLength || this.replayedBytes + bytes > maxBytes) break;
        this.replayedBytes += bytes;
        count++;
      }
      if (count > 0) return count;
      if (consumers === 0 || client.now() - startedAt > client.timeout) {
        throw new RabbitError(
          'REFUSED',
          `Queue ${quote(queue)} ${this.replayedBytes === Infinity && maxBytes < Infinity ? 'may be' : 'is'} at its length limit, so replaying more would drop its oldest messages. ` +
            'Let its consumers make room, and replay again.',
        );
      }
    }
  }
}
