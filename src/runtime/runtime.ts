import { randomBytes } from 'node:crypto';
import { Admin } from '../admin/admin.js';
import type { Configuration, TopologySource } from '../config/configuration.js';
import type { ConsumerEvent } from '../consuming/consumer-events.js';
import type { ConsumerDependencies } from '../consuming/consumer-dependencies.js';
import { ConsumerRegistry } from '../consuming/consumer-registry.js';
import type { Responder } from '../consuming/handlers/handler.js';
import { DelayMaintenance } from '../delays/delay-maintenance.js';
import { type Codec, Codecs } from '../message/codecs.js';
import { RabbitError } from '../util/errors.js';
import { ignore, sharedAbortController, unlessAborted } from '../util/async.js';
import { ProgressTracker, withDeadline } from '../util/deadline.js';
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
import { EventLogger, type Log } from './event-logger.js';
import type { OutboxEvent, RabbitEvent, RabbitStatus } from './events.js';
import type { Listener, Middleware } from './middleware.js';

export interface RuntimeOptions {
  readonly name: string;
  readonly configuration: Configuration;
  readonly createTransport: (options: TransportOptions) => Transport;
  readonly codecs?: Readonly<Record<string, Codec>>;
  readonly middleware?: Middleware;
  readonly translateError: ErrorTranslator;
  readonly log: Log;
}

/** Left for flushing and closing, when draining has used up `shutdown.timeout`. */
const MIN_CLOSE_TIME = 1000;

/** One connection's parts, and the order of their start and stop: `open`, `startConsuming`, `drain`, `close`. */
export class Runtime {
  readonly name: string;
  readonly transport: Transport;
  readonly publisher: Publisher;
  readonly requester: Requester;
  readonly responder: Responder;
  readonly consumers: ConsumerRegistry;
  readonly admin: Admin;
  readonly publisherDependencies: PublisherDependencies;
  readonly consumerDependencies: ConsumerDependencies;
  private readonly instanceId = randomBytes(6).toString('hex');
  private readonly transactions: Transactions;
  private readonly eventLogger: EventLogger;
  private readonly listeners: readonly Listener[];
  private readonly delays: DelayMaintenance;
  private configuration: Configuration;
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
    const transport = options.createTransport({
      connection: settings.connection,
      publishBuffer: settings.publish,
      topology: () => plan().topology,
      report: (event): void => {
        report(event);
        this.delays.onConnectionEvent(event);
      },
    });

    this.transport = transport;
    this.delays = new DelayMaintenance(transport, plan, report, this.instanceId);
    this.currentPlan = compilePlan(settings, this.instanceId, this.delays);
    this.eventLogger = new EventLogger(options.log, transport.clock);
    this.listeners = [(event): void => this.eventLogger.record(event), ...(options.middleware?.events ?? [])];
    this.publisherDependencies = {
      plan,
      codecs,
      clock: transport.clock,
      middleware: options.middleware?.publish ?? [],
    };
    this.consumerDependencies = {
      plan,
      codecs,
      transport,
      report,
      middleware: options.middleware?.consume ?? [],
    };
    const counter = new PendingCallLimiter(settings.publish, transport);
    this.publisher = new Publisher(this.publisherDependencies, transport, counter);
    this.requester = new Requester(
      this.publisherDependencies,
      new PendingRequests(transport, codecs),
      counter,
    );
    this.transactions = new Transactions(this.publisherDependencies, transport, counter, report);
    this.responder = new RpcResponder(this.consumerDependencies, options.translateError);
    this.consumers = new ConsumerRegistry(this.consumerDependencies);
    this.admin = new Admin(transport, plan, report);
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
      ...(delays.length > 0 && { delays }),
    };
  }

  /** Connects and declares the topology, once. If that fails, everything is closed again. */
  open(): Promise<void> {
    return (this.opening ??= this.closing ? Promise.resolve() : this.connect());
  }

  /** For use before start-up has got to `open`, as from a provider's factory. Start-up reports any failure. */
  ensureOpening(): this {
    if (!this.opening) this.open().catch(ignore);
    return this;
  }

  async startConsuming(): Promise<void> {
    await this.consumers.start();
    const queues = this.consumers.describe();
    if (queues.length > 0) this.options.log.log(`Consuming ${queues.join(', ')}`);
  }

  /** Adds to the topology. What the broker refuses is not kept. */
  async declare(source: TopologySource): Promise<void> {
    const extended = (): Configuration => this.configuration.extend(source);
    await this.admin.declareAdditions(compilePlan(extended().settings, this.instanceId));
    // Again, since another call may have extended it meanwhile.
    this.configuration = extended();
    this.currentPlan = compilePlan(this.configuration.settings, this.instanceId, this.delays);
  }

  transaction<T>(work: (tx: RabbitTransaction) => T | Promise<T>): Promise<T> {
    return this.transactions.run(work);
  }

  /** Stops consuming and lets handlers finish. Publishing still works. */
  drain(): Promise<void> {
    return (this.draining ??= this.withShutdownDeadline(0, (deadline) =>
      this.withClockRunning(this.consumers.stop(deadline)),
    ));
  }

  /** Drains, flushes and disconnects, all within `shutdown.timeout`. It is safe to call twice. */
  close(): Promise<void> {
    return (this.closing ??= this.drain()
      .then(() =>
        this.withShutdownDeadline(MIN_CLOSE_TIME, (deadline) =>
          this.withClockRunning(this.disconnect(deadline)),
        ),
      )
      .finally(() => this.eventLogger.close()));
  }

  private async disconnect(deadline: AbortSignal): Promise<void> {
    await unlessAborted(this.delays.stop(), deadline).catch(ignore);
    await this.transport.close(deadline);
  }

  /** For a step of shutdown, which must end on virtual time too. */
  private withClockRunning(step: Promise<void>): Promise<void> {
    this.transport.clock.runUntil?.(step);
    return step;
  }

  private async connect(): Promise<void> {
    const { connectTimeout, waitForBroker } = this.plan.settings.connection;
    const progress = new ProgressTracker(this.transport.clock);
    const opened = this.transport.open(progress.record);
    // After a refusal the transport keeps trying, and the upkeep waits for it.
    if (!waitForBroker) return void opened.catch(ignore).then(() => this.delays.start());
    const late = (): Error => {
      const reason =
        this.transport.status().findLast((status) => status.reason)?.reason ?? 'The broker does not answer.';
      return new RabbitError(
        'CONNECTION_FAILED',
        `RabbitMQ was not ready within connection.connectTimeout (${connectTimeout} ms). ${reason}`,
      );
    };
    try {
      await withDeadline(this.transport.clock, connectTimeout, late, () => opened, progress);
    } catch (error) {
      this.shutdownDeadline = -Infinity;
      await this.close();
      throw error;
    }
    await this.delays.start();
  }

  /** Runs `work` with a signal that fires at the end of `shutdown.timeout`, but not before `atLeast` from now. */
  async withShutdownDeadline(atLeast: number, work: (deadline: AbortSignal) => Promise<void>): Promise<void> {
    const { clock } = this.transport;
    this.shutdownDeadline ??= clock.monotonic() + this.plan.settings.shutdown.timeout;
    const deadline = sharedAbortController();
    const cancel = clock.after(Math.max(this.shutdownDeadline - clock.monotonic(), atLeast), () =>
      deadline.abort(),
    );
    await work(deadline.signal).finally(cancel);
  }

  report(happened: ConnectionEvent | ConsumerEvent | OutboxEvent): void {
    const event: RabbitEvent = { ...happened, connection: this.name };
    for (const listen of this.listeners) callListener(listen, event).catch(ignore);
  }
}

/** A listener that fails must not break the handling of a message, and there is nowhere to say so. */
async function callListener(listen: Listener, event: RabbitEvent): Promise<void> {
  await listen(event);
}
