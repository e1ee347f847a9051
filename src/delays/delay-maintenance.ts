import { quote } from '../message/message.js';
import { ignore, sharedAbortController, sleep } from '../util/async.js';
import type { Gate } from '../topology/delay-gates.js';
import type { LadderHooks } from '../topology/delay-ladder.js';
import type { Plan } from '../topology/plan.js';
import type { ConnectionEvent } from '../transport/connection-status.js';
import type { Transport } from '../transport/transport.js';
import { CanaryMonitor } from './canary-monitor.js';
import { type DelayProblem, type DelayDependencies, ladderExists } from './dependencies.js';
import { GateRelayManager } from './gate-relay-manager.js';
import { QueueKeepAlive } from './queue-keep-alive.js';

/** Start-up waits at most this long to learn which gates exist. */
const GATE_DISCOVERY_TIMEOUT = 2000;

/** Between counts of `orphans`, which doubles from the first to the second. */
const ORPHAN_CHECK_INTERVAL = { min: 1000, max: 60_000 };

/** A broker does not restart in less, so a shorter outage that ends on the same node was the network's. */
const SHORTEST_RESTART = 2000;

/** All that a running app does in the background for its delays and its queues. No publish waits for any of it. */
export class DelayMaintenance implements LadderHooks {
  private readonly stopController = sharedAbortController();
  private readonly activeProblems = new Map<string, DelayProblem>();
  private readonly deps: DelayDependencies;
  private readonly relays: GateRelayManager;
  private readonly canary: CanaryMonitor;
  /** Policies need real time. On a test's virtual clock, looking for them would only slow `advance()` down. */
  private readonly isRealTime: boolean;
  private hasRouted = false;
  private hasLadder = false;
  private node: string | undefined;
  private downSince: number | undefined;

  constructor(
    transport: Transport,
    plan: () => Plan,
    report: (event: ConnectionEvent) => void,
    instance: string,
  ) {
    const warn = (reason: string): void => report({ type: 'broker.warning', reason });
    const setProblem = (key: string, problem?: DelayProblem): void => {
      if (!problem) return void this.activeProblems.delete(key);
      const isNew = this.activeProblems.get(key)?.state !== problem.state;
      this.activeProblems.set(key, problem);
      if (isNew) warn(problem.reason);
    };
    this.deps = { transport, plan, stopSignal: this.stopController.signal, warn, setProblem };
    this.relays = new GateRelayManager(this.deps);
    this.canary = new CanaryMonitor(this.deps, instance, (gate) => void this.relays.start(gate));
    this.isRealTime = transport.clock.runUntil === undefined;
  }

  problems(): DelayProblem[] {
    return [...this.activeProblems.values()];
  }

  /** Call it once connected. It never rejects. */
  async start(): Promise<void> {
    const { transport, plan } = this.deps;
    const finished = new AbortController();
    void this.findLadder().then(async () => {
      if (this.isRealTime) {
        void new QueueKeepAlive(this.deps, () => this.hasLadder).run(this.hasLadder);
        void this.watchOrphans();
      }
      if (this.hasLadder) await this.relays.startExisting().catch(ignore);
      finished.abort();
    });
    // An app that declares nothing can use a gate only once it has found it.
    if (!plan().settings.declare) await sleep(transport.clock, GATE_DISCOVERY_TIMEOUT, finished.signal);
  }

  stop(): Promise<void> {
    this.stopController.abort();
    return this.relays.stopped();
  }

  now(): number {
    return this.deps.transport.clock.now();
  }

  canUse(gate: Gate): boolean {
    return this.relays.canUse(gate);
  }

  onRoute(best: Gate, taken: Gate, longestWait: number): void {
    this.hasRouted = true;
    if (best.kind !== 'main') void this.relays.start(best);
    if (this.isRealTime) this.canary.watch(taken, longestWait);
  }

  /** Tells of the lateness that follows a restart or a failover, which only the broker's configuration can shorten. */
  onConnectionEvent(event: ConnectionEvent): void {
    if (!('role' in event) || event.role !== 'consumer') return;
    const now = this.deps.transport.clock.monotonic();
    if (event.type === 'connection.down') this.downSince ??= now;
    if (event.type !== 'connection.up') return;
    const { downSince, node } = this;
    this.downSince = undefined;
    this.node = event.node;
    if (downSince === undefined || !this.isRealTime || !this.hasLadder) return;
    if (node === event.node && now - downSince < SHORTEST_RESTART) return;
    this.deps.warn(
      'If the broker has restarted or failed over, delayed messages and retries that fell due meanwhile can be up to ' +
        '6 minutes late. To shorten that, lower dead_letter_worker_publisher_confirm_timeout in advanced.config. ' +
        "A broker with Mnesia may also have delivered a delayed publish to only some of its exchange's queues " +
        'while it booted. To rule that out, enable Khepri.',
    );
  }

  private async findLadder(): Promise<void> {
    this.hasLadder ||= await ladderExists(this.deps).catch(() => false);
  }

  private async watchOrphans(): Promise<void> {
    const { transport, stopSignal } = this.deps;
    for (let pause = ORPHAN_CHECK_INTERVAL.min; !stopSignal.aborted;) {
      await sleep(transport.clock, pause, stopSignal);
      // A route can be made and never used, as for an outbox row that is rolled back.
      if (this.hasRouted) await this.findLadder();
      if (this.hasLadder) await this.countOrphans().catch(ignore);
      if (this.hasRouted || this.hasLadder) pause = Math.min(pause * 2, ORPHAN_CHECK_INTERVAL.max);
    }
  }

  private async countOrphans(): Promise<void> {
    const { transport, plan, stopSignal, setProblem } = this.deps;
    const name = plan().ladder.objects.name('orphans');
    const { messages } = await transport.inspect(name, stopSignal);
    const reason =
      `Queue ${quote(name)} holds ${messages} of the delayed messages, whose target was gone when they were due. ` +
      'Publish each again to its x-original-exchange and x-original-routingKey, or purge the queue.';
    setProblem(name, messages > 0 ? { state: 'degraded', reason } : undefined);
  }
}
