import type { Codecs } from '../message/codecs.js';
import { quote } from '../message/message.js';
import type { Topology } from '../topology/declaration.js';
import type { Plan } from '../topology/plan.js';
import type { ConnectionEvent } from '../transport/connection-status.js';
import type { QueueCounts, Transport } from '../transport/transport.js';
import { RabbitError } from '../util/errors.js';
import { AdminClient } from './admin-client.js';
import type { KnownHandler } from './dead-letters/edited-message.js';
import type { Mask } from './dead-letters/mask.js';
import { readOverview } from './dead-letters/overview.js';
import { ParkingQueue } from './dead-letters/parking-queue.js';
import { inspectWhole, purgeWhole } from './partitioned-queue.js';
import type { OverviewOptions, QueueOverview } from './dead-letters/triage.js';
import { resolveQueueName } from './queue-name.js';

/** What a running app knows about message bodies, for showing and editing parked messages. */
export interface AppHandlers {
  readonly codecs: Codecs;
  /** `queue` is a name on the broker. */
  readonly handlerFor: (queue: string, routingKey: string, type?: string) => KnownHandler | undefined;
}

/** Implements `RabbitAdmin`. Each broker operation times out after `connection.connectTimeout`. */
export class Admin {
  private readonly warned = new Set<string>();

  constructor(
    private readonly transport: Transport,
    private readonly plan: () => Plan,
    private readonly report: (event: ConnectionEvent) => void,
    private readonly app?: AppHandlers,
  ) {}

  /** Declares the exchanges, queues and bindings that are in the `next` plan but not in the current one. */
  declareAdditions(next: Plan): Promise<void> {
    const known = new Set(this.plan().topology.map((step) => JSON.stringify(step)));
    const additions: Topology = next.topology.filter((step) => !known.has(JSON.stringify(step)));
    return this.client().declare(additions);
  }

  async inspect(queue: string): Promise<QueueCounts> {
    return inspectWhole(this.client(), this.plan().routing, resolveQueueName(this.plan(), queue));
  }

  async purge(queue: string): Promise<number> {
    const name = resolveQueueName(this.plan(), queue);
    // RabbitMQ closes the whole connection when it is asked to purge a stream.
    if (this.plan().routing.queues.get(name)?.type === 'stream') {
      const message = `Queue ${quote(name)} is a stream, which cannot be purged.`;
      throw new RabbitError('REFUSED', `${message} Limit it with maxAge or maxLengthBytes.`);
    }
    return purgeWhole(this.client(), this.plan().routing, name);
  }

  overview(options?: OverviewOptions): Promise<QueueOverview[]> {
    return readOverview(this.client(), this.plan(), options);
  }

  deadLetters(queue: string, mask?: Mask): ParkingQueue {
    const warn = (reason: string): void => {
      if (!this.warned.has(reason)) this.report({ type: 'broker.warning', reason });
      this.warned.add(reason);
    };
    const name = resolveQueueName(this.plan(), queue);
    const handlerFor = (routingKey: string, type?: string): KnownHandler | undefined =>
      this.app?.handlerFor(name, routingKey, type);
    return new ParkingQueue(this.client(), this.plan(), queue, {
      warn,
      handlerFor,
      mask,
      codecs: this.app?.codecs,
    });
  }

  private client(): AdminClient {
    return new AdminClient(this.transport, this.plan().settings);
  }
}
