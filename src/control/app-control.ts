import { AdminClient } from '../admin/admin-client.js';
import type { Settings } from '../config/settings.js';
import type { ConsumerRegistry } from '../consuming/consumer-registry.js';
import type { Topology } from '../topology/declaration.js';
import type { Plan } from '../topology/plan.js';
import type { BrokerProbe, WithTimeout } from '../transport/maintenance.js';
import type { DeclareOptions, Transport } from '../transport/transport.js';
import { ignore, unlessAborted } from '../util/async.js';
import { withDeadline } from '../util/deadline.js';
import { hasCode, RabbitError } from '../util/errors.js';
import { ControlClient } from './control-client.js';
import { ControlListener } from './control-listener.js';
import { describeConsumers, pauseOrResume } from './control-requests.js';
import { ExistingQueues } from './existing-queues.js';
import { gatedCalls, withOverrides } from './gated-transport.js';
import { MigrationRecovery } from './migration-recovery.js';
import type { ControlRequest, InstanceStatus } from './protocol.js';
import { QueueHolds } from './queue-holds.js';
import { ownerOfStep, sharedQueuesOf } from './queue-steps.js';

export interface AppControlDependencies {
  readonly transport: Transport;
  readonly instanceId: string;
  /** The plan as the file has it, and the plan in use, which is adapted to the queues on the broker. */
  readonly configuredPlan: () => Plan;
  readonly plan: () => Plan;
  readonly recompile: () => void;
  readonly consumers: () => ConsumerRegistry;
  readonly outbox: () => InstanceStatus['outbox'];
  readonly log: (line: string) => void;
  readonly warn: (reason: string) => void;
}

/** After a reconnect, the app goes on with what it knew if the broker takes this long to answer a question. */
const ANSWER_WITHIN = 2000;

/** Wires `control: true` and `onMismatch: warn` into an app. An app with neither has none of this. */
export class AppControl {
  /** The transport for the rest of the app. It holds sends and adapts declarations. */
  readonly transport: Transport;
  private readonly broker: BrokerProbe;
  private readonly existing: ExistingQueues | undefined;
  private readonly recovery: MigrationRecovery | undefined;
  private readonly holds: QueueHolds | undefined;
  private readonly listener: ControlListener | undefined;
  private readonly startedAt: number;
  private hasConnected = false;

  constructor(
    settings: Settings,
    private readonly deps: AppControlDependencies,
  ) {
    const { transport, instanceId, plan, configuredPlan, consumers, log, warn } = deps;
    const client = new AdminClient(transport, settings);
    const broker = (this.broker = transport.maintenance(client.withTimeout));
    this.startedAt = transport.clock.now();
    if (settings.onMismatch === 'warn')
      this.existing = new ExistingQueues(configuredPlan, (queue) => this.onQueueChanged(queue), warn);
    if (settings.control) {
      const control = new ControlClient(transport, plan);
      this.recovery = new MigrationRecovery({ transport, control, plan: configuredPlan, warn });
      this.holds = new QueueHolds({
        clock: transport.clock,
        plan,
        broker,
        consumers,
        log,
        recovery: this.recovery,
        compare: async (queue) =>
          plan().routing.hasQueue(queue) ? this.existing?.compare(broker, queue) : undefined,
        declare: (topology) => client.withTimeout('declare', (signal) => this.declare(topology, signal)),
      });
      this.listener = new ControlListener({
        transport,
        plan,
        instanceId,
        warn,
        handle: (request) => this.handle(request),
        onSubscribed: () => this.forEachQueue(async (queue) => this.holds?.discover(queue)),
      });
    }
    this.transport = withOverrides(transport, {
      declare: (topology, signal, options) => this.declare(topology, signal, options),
      ...(this.holds && gatedCalls(transport, this.holds.gate)),
    });
  }

  adapt(settings: Settings): Settings {
    return this.existing?.adapt(settings) ?? settings;
  }

  /** The steps of a topology that the app may declare now. */
  declarable(topology: Topology): Topology {
    const steps = this.holds?.withoutHeld(topology) ?? topology;
    return this.existing?.rewrite(steps) ?? steps;
  }

  /** Finds out on a new connection which queues are being migrated, and which differ from the file. */
  async beforeDeclare(probeWith: (withTimeout: WithTimeout) => BrokerProbe): Promise<void> {
    const timeout = this.hasConnected ? ANSWER_WITHIN : this.deps.plan().settings.connection.connectTimeout;
    const late = (): Error => new RabbitError('CONNECTION_FAILED', 'The broker does not answer.');
    const broker = probeWith((_, work) => withDeadline(this.transport.clock, timeout, late, work));
    await this.forEachQueue(async (queue) => {
      if (!(await this.holds?.discover(queue, broker))) await this.existing?.compare(broker, queue);
    });
    this.hasConnected = true;
  }

  /** Compares the queues that are about to be added at run time. */
  async beforeAdding(next: Plan): Promise<void> {
    const { routing } = this.deps.plan();
    for (const queue of sharedQueuesOf(next).filter((name) => !routing.hasQueue(name)))
      if (!(await this.holds?.discover(queue))) await this.existing?.compare(this.broker, queue, next);
  }

  async start(): Promise<void> {
    await this.listener?.start();
  }

  onConnectionLost(): void {
    this.holds?.onConnectionLost();
    this.recovery?.interrupt();
  }

  /** Waits for held sends until the deadline, and then stops listening. */
  async stop(deadline: AbortSignal): Promise<void> {
    if (this.holds) await unlessAborted(this.holds.gate.flushed(), deadline).catch(ignore);
    this.holds?.stop();
    this.recovery?.interrupt();
    await this.listener?.stop();
  }

  private async handle(request: ControlRequest): Promise<object> {
    const { plan, consumers, log } = this.deps;
    if (request.command === 'hold') {
      const failsOnMismatch = !this.existing && plan().routing.hasQueue(request.queue);
      return { ready: this.holds!.request(request), failsOnMismatch };
    }
    if (request.command !== 'status') return pauseOrResume(plan(), consumers(), request, log);
    return {
      startedAt: this.startedAt,
      connections: this.transport.status(),
      consumers: describeConsumers(plan(), consumers()),
      outbox: this.deps.outbox(),
      mismatches: this.existing?.list() ?? [],
      migrating: this.holds!.queues,
    };
  }

  private onQueueChanged(queue: string): void {
    this.deps.recompile();
    const key = this.deps.plan().routing.queues.get(queue)?.key;
    if (key !== undefined) void this.deps.consumers().renew(key);
  }

  /** A queue may have been deleted or migrated since the last comparison, so this compares again where that matters. */
  private async declare(topology: Topology, signal: AbortSignal, options?: DeclareOptions): Promise<void> {
    const { existing, broker, deps } = this;
    const declare = (): Promise<void> => deps.transport.declare(this.declarable(topology), signal, options);
    if (!existing) return declare();
    const { routing } = deps.plan();
    const queues = [...new Set(topology.map(ownerOfStep))].filter(
      (queue): queue is string => queue !== undefined && routing.hasQueue(queue) && !this.holds?.has(queue),
    );
    const compare = async (names: readonly string[]): Promise<void> => {
      for (const queue of names) await unlessAborted(existing.compareOnce(broker, queue), signal);
      // These steps are for the old number of partitions. The consumer that asked for them is being replaced.
      if (
        names.some(
          (name) => deps.plan().routing.queues.get(name)?.partitions !== routing.queues.get(name)?.partitions,
        )
      )
        throw new RabbitError(
          'CONNECTION_FAILED',
          "The queue's number of partitions has changed on the broker.",
        );
    };
    await compare(queues.filter((queue) => existing.has(queue)));
    await declare().catch(async (error: unknown) => {
      if (!hasCode(error, 'TOPOLOGY_MISMATCH') || queues.length === 0) throw error;
      await compare(queues);
      await declare();
    });
  }

  /** A failure is left for the queue's declaration to report. If the broker does not answer, the rest is skipped. */
  private async forEachQueue(work: (queue: string) => Promise<unknown>): Promise<void> {
    for (const queue of sharedQueuesOf(this.deps.configuredPlan())) {
      try {
        await work(queue);
      } catch (error) {
        if (hasCode(error, 'CONNECTION_FAILED')) return;
      }
    }
  }
}
