import { randomBytes } from 'node:crypto';
import { Admin } from '../admin/admin.js';
import type { Configuration, TopologySource } from '../config/configuration.js';
import type { ConsumerDependencies } from '../consuming/consumer-dependencies.js';
import type { ConsumerEvent } from '../consuming/consumer-events.js';
import { ConsumerRegistry } from '../consuming/consumer-registry.js';
import type { Responder } from '../consuming/handlers/handler.js';
import { AppControl } from '../control/app-control.js';
import { ControlClient } from '../control/control-client.js';
import { DelayMaintenance } from '../delays/delay-maintenance.js';
import { type Codec, Codecs } from '../message/codecs.js';
import { HeaderPropagation } from '../message/header-propagation.js';
import { PendingCallLimiter } from '../publishing/pending-call-limiter.js';
import type { PublisherDependencies } from '../publishing/prepare.js';
import { Publisher } from '../publishing/publisher.js';
import { type RabbitTransaction, Transactions } from '../publishing/transaction.js';
import { PendingRequests } from '../rpc/pending-requests.js';
import { Requester } from '../rpc/requester.js';
import { type ErrorTranslator, RpcResponder } from '../rpc/responder.js';
import { compilePlan, type Plan } from '../topology/plan.js';
import type { ConnectionEvent } from '../transport/connection-status.js';
import type { Transport, TransportOptions } from '../transport/transport.js';
import { inCleanAsyncContext } from '../util/async-context.js';
import { ignore, unlessAborted } from '../util/async.js';
import { ProgressTracker, withDeadline, withDeadlineSignal } from '../util/deadline.js';
import { RabbitError } from '../util/errors.js';
import { EventLogger, type Log } from './event-logger.js';
import type { FeatureEvent, RabbitEvent, RabbitStatus } from './events.js';
import type { Feature } from './feature.js';
import { type Middleware, withPropagation } from './middleware.js';
import { isStatusWatcher } from './status-watcher.js';

export interface RuntimeOptions {
  readonly name: string;
  readonly configuration: Configuration;
  readonly createTransport: (options: TransportOptions) => Transport;
  readonly codecs?: Readonly<Record<string, Codec>>;
  readonly middleware?: Middleware;
  readonly translateError: ErrorTranslator;
  readonly log: Log;
}

type ShutdownStep = (deadline: AbortSignal) => Promise<unknown>;

/** Stopping the features and disconnecting each get at least this many ms, even after `shutdown.timeout` has passed. */
const MIN_STEP_TIME = 1000;

/** Wires up one connection. Lifecycle: `open`, `prepareFeatures`, `startConsuming`, `drain`, then `close`. */
export class Runtime {
  readonly name: string;
  readonly transport: Transport;
  readonly publisher: Publisher;
  readonly requester: Requester;
  readonly responder: Responder;
  readonly consumers: ConsumerRegistry;
  readonly admin: Admin;
  readonly control: ControlClient;
  readonly publisherDependencies: PublisherDependencies;
  readonly consumerDependencies: ConsumerDependencies;
  readonly eventLogger: EventLogger;
  readonly propagation: HeaderPropagation | undefined;
  readonly features: Feature[];
  private readonly instanceId = randomBytes(6).toString('hex');
  private readonly transactions: Transactions;
  private readonly appControl: AppControl | undefined;
  private readonly delays: DelayMaintenance;
  private readonly pendingCalls: PendingCallLimiter;
  private stopWatchers: (() => void)[] = [];
  private configuration: Configuration;
  private configuredPlan: Plan;
  /** Differs from `configuredPlan` while `onMismatch: warn` uses a queue as it is on the broker. */
  private currentPlan: Plan;
  private opening: Promise<void> | undefined;
  private draining: Promise<void> | undefined;
  private closing: Promise<void> | undefined;
  private shutdownDeadline: number | undefined;

  constructor(private readonly options: RuntimeOptions) {
    const { settings } = options.configuration;
    this.name = options.name;
    this.configuration = options.configuration;

    const plan = (): Plan => this.currentPlan;
    const report = (event: ConnectionEvent | ConsumerEvent): void => this.report(event);
    const codecs = new Codecs(options.codecs ?? {}, settings.limits.messageBytes);
    const hasAppControl = settings.control || settings.onMismatch === 'warn';
    const direct = options.createTransport({
      connection: settings.connection,
      publishBuffer: settings.publish,
      topology: () => this.appControl?.declarable(plan().topology) ?? plan().topology,
      ...(hasAppControl && { beforeDeclare: (probeWith) => this.appControl!.beforeDeclare(probeWith) }),
      report: (event): void => {
        report(event);
        this.delays.onConnectionEvent(event);
        if (event.type === 'connection.down') this.appControl?.onConnectionLost();
      },
    });

    this.appControl = hasAppControl ? this.createAppControl(direct) : undefined;
    const transport = (this.transport = this.appControl?.transport ?? direct);
    this.delays = new DelayMaintenance(transport, plan, report, this.instanceId);
    this.currentPlan = this.configuredPlan = compilePlan(settings, this.instanceId, this.delays);
    this.eventLogger = new EventLogger(options.log, transport.clock);
    const propagation = settings.propagate?.length ? new HeaderPropagation(settings.propagate) : undefined;
    this.propagation = propagation;
    const { publish = [], consume = [], events = [] } = withPropagation(options.middleware, propagation);
    this.features = [this.eventLogger.record, ...events].map((onEvent) => ({ onEvent }));
    this.publisherDependencies = { plan, codecs, clock: transport.clock, middleware: publish, propagation };
    this.consumerDependencies = { plan, codecs, transport, report, middleware: consume, propagation };
    const counter = (this.pendingCalls = new PendingCallLimiter(settings.publish, transport));
    this.publisher = new Publisher(this.publisherDependencies, transport, counter);
    this.requester = new Requester(
      this.publisherDependencies,
      new PendingRequests(transport, codecs),
      counter,
    );
    this.transactions = new Transactions(this.publisherDependencies, transport, counter, report);
    this.responder = new RpcResponder(this.consumerDependencies, options.translateError);
    this.consumers = new ConsumerRegistry(this.consumerDependencies);
    this.control = new ControlClient(direct, plan);
    this.admin = new Admin(transport, plan, report, {
      codecs,
      handlerFor: (queue, routingKey, type) => this.consumers.routeFor(queue, routingKey, type),
    });
  }

  get plan(): Plan {
    return this.currentPlan;
  }

  status(): RabbitStatus {
    const connection = this.name;
    const delays = this.delays.problems().map((problem) => ({ connection, ...problem }));
    return {
      connections: this.transport.status().map((status) => ({ connection, ...status })),
      consumers: this.consumers.status().map((status) => ({ connection, ...status })),
      publishBuffers: [{ connection, ...this.pendingCalls.status() }],
      ...(delays.length > 0 && { delays }),
    };
  }

  /** Connects and declares the topology, once. If that fails, the runtime is closed. */
  open(): Promise<void> {
    // The first caller may be an HTTP request, whose async context the sockets and timers must not keep.
    return (this.opening ??= this.closing ? Promise.resolve() : inCleanAsyncContext(() => this.connect()));
  }

  /** Starts connecting early, for calls made before start-up, as from a provider factory. Start-up reports a failure. */
  ensureOpening(): this {
    if (!this.opening) this.open().catch(ignore);
    return this;
  }

  async prepareFeatures(): Promise<void> {
    if (this.plan.settings.schedules.length > 0 && !this.features.some((each) => each.sendsSchedules)) {
      throw new RabbitError(
        'INVALID_CONFIG',
        `The configuration of the connection "${this.name}" has schedules, which need OutboxModule on that connection. ` +
          'Import OutboxModule.forRoot({ pool }) from nestjs-warren/outbox, or remove the schedules.',
      );
    }
    for (const feature of this.features) await feature.prepare?.();
  }

  async startConsuming(): Promise<void> {
    await this.consumers.start();
    const queues = this.consumers.describe();
    if (queues.length > 0) this.options.log.log(`Consuming ${queues.join(', ')}`);
    for (const feature of this.features) inCleanAsyncContext(() => feature.start?.());
  }

  /** Declares more exchanges and queues. They are added to the configuration only if the broker accepts them. */
  async declare(source: TopologySource): Promise<void> {
    const extended = (): Configuration => this.configuration.extend(source);
    const { settings } = extended();
    const { appControl, instanceId } = this;
    if (appControl) await appControl.beforeAdding(compilePlan(settings, instanceId));
    await this.admin.declareAdditions(compilePlan(appControl?.adapt(settings) ?? settings, instanceId));
    // Extend the configuration again, because a concurrent `declare` call may have changed it during the await.
    this.configuration = extended();
    this.compile();
  }

  transaction<T>(work: (tx: RabbitTransaction) => T | Promise<T>): Promise<T> {
    return this.transactions.run(work);
  }

  /** Stops consuming, waits for running handlers, and then stops the features. Publishing still works. */
  drain(): Promise<void> {
    const stopConsumers: ShutdownStep = (deadline) => this.withClockRunning(this.consumers.stop(deadline));
    const stopFeatures: ShutdownStep = (deadline) =>
      Promise.all(this.features.map(async (feature) => inCleanAsyncContext(() => feature.stop?.(deadline))));
    return (this.draining ??= this.runShutdownStep(0, stopConsumers).then(() =>
      this.runShutdownStep(MIN_STEP_TIME, stopFeatures),
    ));
  }

  /** Drains, waits for pending publishes and disconnects, within `shutdown.timeout`. It is safe to call twice. */
  close(): Promise<void> {
    const disconnect: ShutdownStep = (deadline) => this.withClockRunning(this.disconnect(deadline));
    return (this.closing ??= this.drain()
      .then(() => this.runShutdownStep(MIN_STEP_TIME, disconnect))
      .finally(() => {
        this.eventLogger.close();
        for (const stop of this.stopWatchers) stop();
      }));
  }

  report(details: ConnectionEvent | ConsumerEvent | FeatureEvent): void {
    const event: RabbitEvent = { ...details, connection: this.name };
    // Errors from event listeners are ignored, so that they cannot break the handling of a message.
    const notify = async ({ onEvent }: Feature): Promise<unknown> => onEvent?.(event);
    const notifyAll = (): void => {
      for (const feature of this.features) notify(feature).catch(ignore);
    };
    // `reportFor` has chosen the async context of an event about a message. Any other event would have the context of
    // whoever happened to start the work, such as the HTTP request that once subscribed a consumer.
    if ('cause' in details || details.type === 'consumer.warning') notifyAll();
    else inCleanAsyncContext(notifyAll);
  }

  private async disconnect(deadline: AbortSignal): Promise<void> {
    await unlessAborted(Promise.all([this.delays.stop(), this.appControl?.stop(deadline)]), deadline).catch(
      ignore,
    );
    await this.transport.close(deadline);
  }

  /** Keeps a `MemoryBroker`'s virtual clock running until `step` ends, since no test advances it in shutdown. */
  private withClockRunning(step: Promise<void>): Promise<void> {
    this.transport.clock.runUntil?.(step);
    return step;
  }

  private createAppControl(transport: Transport): AppControl {
    return new AppControl(this.configuration.settings, {
      transport,
      instanceId: this.instanceId,
      configuredPlan: () => this.configuredPlan,
      plan: () => this.currentPlan,
      recompile: () => this.compile(),
      consumers: () => this.consumers,
      outbox: () => this.features.map((feature) => feature.status?.().outbox).find(Boolean),
      log: (line) => this.eventLogger.write('log', 'control messages', line),
      warn: (reason) => this.report({ type: 'broker.warning', reason }),
    });
  }

  private compile(): void {
    const { settings } = this.configuration;
    const adapted = this.appControl?.adapt(settings) ?? settings;
    this.configuredPlan = compilePlan(settings, this.instanceId, this.delays);
    this.currentPlan =
      adapted === settings ? this.configuredPlan : compilePlan(adapted, this.instanceId, this.delays);
  }

  private startStatusWatchers(): void {
    const read = (): RabbitStatus =>
      this.features.reduce((status, feature) => ({ ...status, ...feature.status?.() }), this.status());
    const watchers = this.options.middleware?.events?.filter(isStatusWatcher) ?? [];
    this.stopWatchers = watchers.map((watcher) => watcher.watchStatus(read));
  }

  private async connect(): Promise<void> {
    this.startStatusWatchers();
    const { connectTimeout, waitForBroker } = this.plan.settings.connection;
    const progress = new ProgressTracker(this.transport.clock);
    const opened = this.transport.open(progress.record).then(() => this.appControl?.start());
    // If the first connect fails, the transport keeps reconnecting, and delay maintenance waits for it.
    if (!waitForBroker)
      return void opened
        .catch(ignore)
        .then(() => Promise.all([this.delays.start(), this.appControl?.start().catch(ignore)]));
    const timeoutError = (): Error => {
      const reason =
        this.transport.status().findLast((status) => status.reason)?.reason ?? 'The broker does not answer.';
      return new RabbitError(
        'CONNECTION_FAILED',
        `RabbitMQ was not ready within connection.connectTimeout (${connectTimeout} ms). ${reason}`,
      );
    };
    try {
      await withDeadline(this.transport.clock, connectTimeout, timeoutError, () => opened, progress);
    } catch (error) {
      this.shutdownDeadline = -Infinity;
      await this.close();
      throw error;
    }
    await this.delays.start();
  }

  /** Runs `step` with a signal that aborts when `shutdown.timeout` ends, but not sooner than in `minTime` ms. */
  private async runShutdownStep(minTime: number, step: ShutdownStep): Promise<void> {
    const { clock } = this.transport;
    this.shutdownDeadline ??= clock.monotonic() + this.plan.settings.shutdown.timeout;
    await withDeadlineSignal(clock, Math.max(this.shutdownDeadline - clock.monotonic(), minTime), step);
  }
}
