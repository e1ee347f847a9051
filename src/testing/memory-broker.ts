import type { DynamicModule } from '@nestjs/common';
import { Configuration } from '../config/configuration.js';
import type { RabbitConfig } from '../config/rabbit-config.js';
import type { MessageContract } from '../message/contract.js';
import { quote } from '../message/message.js';
import { PROVIDED_TRANSPORT, type ProvidedTransport } from '../nest/provided-transport.js';
import type { Runtime } from '../runtime/runtime.js';
import type { RabbitTransport, TransportOverride } from '../runtime/transport-override.js';
import { isLadderExchange } from '../topology/delay-ladder.js';
import { brokerQueuesOf, isPartitionObject } from '../topology/partition-names.js';
import { compilePlan } from '../topology/plan.js';
import { type Duration, DURATION_HINT, parseDuration } from '../util/duration.js';
import { AttachedApp } from './attached-app.js';
import { IdleTracker } from './idle-tracker.js';
import { declareOn } from './memory-connection.js';
import {
  checkFilter,
  type MemoryMessage,
  type PublishedFilter,
  type PublishedMessage,
  toMemoryMessage,
} from './memory-message.js';
import { ResettableTimer } from './model/resettable-timer.js';
import { VirtualHost } from './model/virtual-host.js';
import { PublishRecorder } from './publish-recorder.js';
import { TimeController } from './time-controller.js';

export interface MemoryBrokerOptions {
  /** Uses the real clock, for trying out an app without RabbitMQ. `advance()` then throws. Default: false. */
  readonly realTime?: boolean;
  /** How long, in real time, `idle()` and `advance()` wait for a handler that shows no activity. Default: `4s`. */
  readonly patience?: Duration;
}

/** Shorter than the 5 s test timeout of Jest and Vitest, so that a test fails with an error that names the handler. */
const DEFAULT_PATIENCE = 4000;

/**
 * An in-memory RabbitMQ with a virtual clock, for tests. It persists nothing, so never use it in production. Pass it to
 * `forRoot` as `transport`, or import `asModule()` next to an existing module.
 */
export class MemoryBroker implements RabbitTransport {
  readonly '~transport': unknown = { attach: (runtime) => this.attach(runtime) } satisfies TransportOverride;
  private readonly idleTracker = new IdleTracker();
  private readonly apps: AttachedApp[] = [];
  private readonly time: TimeController;
  private readonly host: VirtualHost;
  private readonly recorder: PublishRecorder;
  private readonly outageTimer: ResettableTimer;
  private reachable = true;

  constructor({ realTime = false, patience = DEFAULT_PATIENCE }: MemoryBrokerOptions = {}) {
    this.time = new TimeController(this.idleTracker, realTime, millisecondsOf('patience', patience));
    this.host = new VirtualHost(this.time.brokerClock, this.idleTracker.defer);
    this.recorder = new PublishRecorder(this.host);
    this.outageTimer = new ResettableTimer(this.time.brokerClock, () => {
      this.reachable = true;
      for (const { connection } of this.apps) connection?.reconnect();
    });
  }

  /** Returns a module that makes the app use this broker: for all its connections, or only for the named one. */
  asModule(connection?: string): DynamicModule {
    const useValue: ProvidedTransport = { transport: this, connection };
    // Each call creates a new module class, so that Nest does not deduplicate the modules of two brokers.
    return { module: class MemoryBrokerModule {}, providers: [{ provide: PROVIDED_TRANSPORT, useValue }] };
  }

  /** Declares topology that another service owns, such as a queue that the tested app lists with `declare: false`. */
  declare(source: { readonly file?: string | readonly string[]; readonly config?: RabbitConfig }): void {
    const { settings } = Configuration.load(source, { connectionOptional: true });
    const { topology, queues } = compilePlan(settings, 'declared');
    declareOn(this.host, [...topology, ...[...queues.values()].flatMap(({ parking }) => parking)], this);
  }

  /** The broker's time, in milliseconds since the epoch. It starts at `Date.now()`. */
  now(): number {
    return this.time.clock.now();
  }

  /**
   * Resolves once nothing more can happen until time passes. It waits for the outbox and for running handlers, except
   * those that wait for the broker or its clock. Rejects, naming the queue, if a handler shows no activity for
   * longer than `patience`.
   */
  idle(): Promise<void> {
    return this.time.idle();
  }

  /** Advances the virtual clock. Timers fire in order, and before each one the broker waits as in `idle()`. */
  async advance(duration: Duration, options: { readonly waitForHandlers?: boolean } = {}): Promise<void> {
    await this.time.advance(millisecondsOf('the duration', duration), options.waitForHandlers ?? true);
  }

  /** Resolves after `duration` on the broker's clock. Use it in a mock to simulate a slow dependency. */
  async sleep(duration: Duration): Promise<void> {
    const delay = millisecondsOf('the duration', duration);
    await this.idleTracker.waitFor(new Promise<void>((resolve) => this.time.clock.after(delay, resolve)));
  }

  /** Returns the apps' confirmed publishes, oldest first. Retry copies, parked copies and RPC replies are left out. */
  published<Payload = unknown>(
    filter: PublishedFilter | MessageContract<Payload, unknown> = {},
  ): PublishedMessage<Payload>[] {
    return this.recorder.read(checkFilter(filter)) as PublishedMessage<Payload>[];
  }

  /**
   * Returns a queue's ready messages in delivery order, without removing them. `queue` is a configuration key, a name
   * on the broker, or `<key>.dlq` for that queue's parking queue. Throws if there is no such queue. A queue with
   * `partitions` lists one partition after another.
   */
  messages<Payload = unknown>(queue: string): MemoryMessage<Payload>[] {
    const apps = this.apps.map(({ runtime }) => runtime()).toReversed();
    const app = apps.find((each) => resolveQueueName(each, queue) !== undefined) ?? apps[0];
    const found = this.host.queues.get((app && resolveQueueName(app, queue)) ?? queue);
    if (!found) throw new Error(`MemoryBroker has no queue ${quote(queue)}. ${this.describeQueues()}`);
    if (!app) return [];
    const assumedType = app.plan.queues.get(queue)?.consume.contentType;
    const partitions = app.plan.routing.queues.get(found.declared.name)?.partitions;
    const names = brokerQueuesOf({ name: found.declared.name, partitions });
    return names
      .flatMap((name) => this.host.queues.get(name)?.list() ?? [])
      .map((each) => toMemoryMessage(each, app, assumedType) as MemoryMessage<Payload>);
  }

  /** Makes the broker nack the next matching publish, as a full queue would. That publish rejects with `REFUSED`. */
  refuseNext(filter: PublishedFilter = {}): void {
    this.recorder.refuseNext(checkFilter(filter));
  }

  /** Drops all connections, and refuses new ones for `downtime`. Unacked messages are requeued. */
  dropConnections(downtime: Duration = 0): void {
    const until = this.now() + millisecondsOf('the downtime', downtime);
    this.reachable = false;
    for (const { connection } of this.apps) connection?.drop();
    this.outageTimer.set(until);
  }

  private attach(runtime: () => Runtime): AttachedApp {
    const { host, idleTracker, time, reachable, recorder } = this;
    const app = new AttachedApp({ host, idleTracker, time, reachable, publish: recorder.publish }, runtime);
    this.apps.push(app);
    return app;
  }

  private describeQueues(): string {
    const names = [...this.host.queues.keys()].filter(
      (name) => !isLadderExchange(name) && !isPartitionObject(name),
    );
    return names.length > 0
      ? `It has ${names.map(quote).join(', ')}.`
      : 'It has none: call app.init() first.';
  }
}

function resolveQueueName({ plan: { queues } }: Runtime, key: string): string | undefined {
  return queues.get(key)?.name ?? (key.endsWith('.dlq') ? queues.get(key.slice(0, -4))?.parkIn : undefined);
}

function millisecondsOf(what: string, duration: Duration): number {
  const milliseconds = parseDuration(duration);
  if (milliseconds === undefined) throw new TypeError(`MemoryBroker: ${what} must be ${DURATION_HINT}.`);
  return milliseconds;
}
