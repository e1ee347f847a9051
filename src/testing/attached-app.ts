import type { ConsumeMiddleware } from '../consuming/handlers/handler.js';
import type { OutgoingMessage } from '../message/message.js';
import type { Runtime } from '../runtime/runtime.js';
import type { TransportAttachment } from '../runtime/transport-override.js';
import type { Transport, TransportOptions } from '../transport/transport.js';
import { ignore } from '../util/async.js';
import type { IdleTracker, QueueRuns } from './idle-tracker.js';
import type { MemoryConnection } from './memory-connection.js';
import { MemoryTransport } from './memory-transport.js';
import type { PublishResponse, VirtualHost } from './model/virtual-host.js';
import type { TimeController } from './time-controller.js';

export interface SharedBrokerState {
  readonly host: VirtualHost;
  readonly idleTracker: IdleTracker;
  readonly time: TimeController;
  readonly reachable: boolean;
  readonly publish: (message: OutgoingMessage, app: Runtime) => PublishResponse;
}

/** Connects one app to a `MemoryBroker`: it creates the app's transport, and tracks its running handlers. */
export class AttachedApp implements TransportAttachment {
  connection: MemoryConnection | undefined;
  private readonly runsByQueue = new Map<string, QueueRuns>();

  constructor(
    private readonly broker: SharedBrokerState,
    readonly runtime: () => Runtime,
  ) {}

  readonly createTransport = (options: TransportOptions): Transport => {
    const { host, idleTracker, time, reachable } = this.broker;
    let stopKeepingAlive: () => void = ignore;
    const transport = new MemoryTransport(options, {
      host,
      idleTracker,
      reachable,
      clock: time.clock,
      publish: (message: OutgoingMessage) => this.broker.publish(message, this.runtime()),
      onOpen: (): void => void (stopKeepingAlive = time.keepProcessAlive()),
      onClose: (): void => {
        stopKeepingAlive();
        // Stop tracking handlers that outlived the app's shutdown, so that `idle()` does not wait for them.
        for (const queueRuns of this.runsByQueue.values()) idleTracker.queues.delete(queueRuns);
        idleTracker.changed();
      },
    });
    this.connection = transport.connection;
    return transport;
  };

  readonly trackHandlers: ConsumeMiddleware = (ctx, next) =>
    this.broker.idleTracker.track(this.runsOf(ctx.queue), next);

  private runsOf(name: string): QueueRuns {
    const known = this.runsByQueue.get(name);
    if (known) return known;
    const { plan, consumers } = this.runtime();
    const queue = [...plan.queues.values()].find((each) => each.name === name)?.key ?? name;
    // An unsubscribed handler has no consumer status but may still be running, so no limit is assumed for it.
    const calls = (): number => consumers.status().find((each) => each.queue === queue)?.running ?? Infinity;
    const queueRuns: QueueRuns = { queue, calls, runs: new Set() };
    this.runsByQueue.set(name, queueRuns);
    this.broker.idleTracker.queues.add(queueRuns);
    return queueRuns;
  }
}
