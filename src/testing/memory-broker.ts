import type { DynamicModule } from '@nestjs/common';
import { Configuration } from '../config/configuration.js';
import type { RabbitConfig } from '../config/rabbit-config.js';
import type { MessageContract } from '../message/contract.js';
import { type Duration, DURATION_HINT, parseDuration } from '../util/duration.js';
import { quote } from '../message/message.js';
import { PROVIDED_TRANSPORT, type ProvidedTransport } from '../nest/provided-transport.js';
import type { Runtime } from '../runtime/runtime.js';
import type { RabbitTransport, TransportOverride } from '../runtime/transport-override.js';
import { isLadderExchange } from '../topology/delay-ladder.js';
import { compilePlan } from '../topology/plan.js';
import { IdleTracker } from './idle-tracker.js';
import { AttachedApp } from './attached-app.js';
import { PublishRecorder } from './publish-recorder.js';
import { declareOn } from './memory-connection.js';
import {
  checkFilter,
  type MemoryMessage,
  toMemoryMessage,
  type PublishedFilter,
  type PublishedMessage,
} from './memory-message.js';
import { ResettableTimer } from './model/resettable-timer.js';
import { VirtualHost } from './model/virtual-host.js';
import { TimeController } from './time-controller.js';

export interface MemoryBrokerOptions {
  /** Time passes by itself, and `advance` is refused. For trying an app out where there is no RabbitMQ. */
  readonly realTime?: boolean;
  /** How much real time `idle` and `advance` give a handler while nothing else happens. Default: `4s`. */
  readonly patience?: Duration;
}

/** A little under the 5 s that Jest and Vitest give a test, so that the test fails with the cause. */
const DEFAULT_PATIENCE = 4000;

/**
 * A RabbitMQ in memory and on virtual time, for tests and first steps. It keeps nothing beyond its process, so it
 * is never for production. Pass it to `forRoot` as `transport`, or import `asModule()` beside an existing module.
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

  /** A module that puts the app that imports it on this broker: all its connections, or the one with this `name`. */
  asModule(connection?: string): DynamicModule {
    const provided: ProvidedTransport = { transport: this, connection };
    // A class of its own, so that Nest never takes the modules of two brokers for the same.
    return {
      module: class MemoryBrokerModule {},
      providers: [{ provide: PROVIDED_TRANSPORT, useValue: provided }],
    };
  }

  /** Declares what another service would, such as a queue that the app under test lists with `declare: false`. */
  declare(source: { readonly file?: string; readonly config?: RabbitConfig }): void {
    const { settings } = Configuration.load(source, { connectionOptional: true });
    const { topology, queues } = compilePlan(settings, 'declared');
    declareOn(this.host, [...topology, ...[...queues.values()].flatMap(({ parking }) => parking)], this);
  }

  /** The broker's time, in milliseconds since the epoch. It starts at `Date.now()`. */
  now(): number {
    return this.time.clock.now();
  }

  /**
   * Resolves once nothing more can happen without time passing. It waits for running handlers, but not for one
   * that awaits the broker or its time. Rejects, naming the queue, when a handler outlasts `patience`.
   */
  idle(): Promise<void> {
    return this.time.idle();
  }

  /** Lets time pass. All that falls due happens in order, and before each step it waits as `idle` does. */
  async advance(duration: Duration, options: { readonly waitForHandlers?: boolean } = {}): Promise<void> {
    await this.time.advance(millisecondsOf('the duration', duration), options.waitForHandlers ?? true);
  }

  /** Resolves when that much of the broker's time has passed. For a fake that stands for something slow. */
  async sleep(duration: Duration): Promise<void> {
    const delay = millisecondsOf('the duration', duration);
    await this.idleTracker.waitFor(new Promise<void>((resolve) => this.time.clock.after(delay, resolve)));
  }

  /** What apps have published and the broker has confirmed, oldest first. Retries, parking and replies are left out. */
  published<Payload = unknown>(
    filter: PublishedFilter | MessageContract<Payload, unknown> = {},
  ): PublishedMessage<Payload>[] {
    return this.recorder.read(checkFilter(filter)) as PublishedMessage<Payload>[];
  }

  /**
   * The messages that wait in a queue, in the order of delivery, without taking them. `queue` is a key, a name on
   * the broker, or `<key>.dlq` for that queue's parking queue. Throws if there is no such queue.
   */
  messages<Payload = unknown>(queue: string): MemoryMessage<Payload>[] {
    const apps = this.apps.map(({ runtime }) => runtime()).toReversed();
    const app = apps.find((each) => resolveQueueName(each, queue) !== undefined) ?? apps[0];
    const found = this.host.queues.get((app && resolveQueueName(app, queue)) ?? queue);
    if (!found) throw new Error(`MemoryBroker has no queue ${quote(queue)}. ${this.describeQueues()}`);
    if (!app) return [];
    const assumedType = app.plan.queues.get(queue)?.consume.contentType;
    return found
      .list()
      .map((message) => toMemoryMessage(message, app, assumedType) as MemoryMessage<Payload>);
  }

  /** The broker refuses the next publish that matches, as a full queue would: it rejects with `REFUSED`. */
  refuseNext(filter: PublishedFilter = {}): void {
    this.recorder.refuseNext(checkFilter(filter));
  }

  /** Drops every app's connections, and takes no new one for `downtime`. Unacked messages go back to their queues. */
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
    const names = [...this.host.queues.keys()].filter((name) => !isLadderExchange(name));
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
