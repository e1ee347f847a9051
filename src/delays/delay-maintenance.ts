import { quote } from '../message/message.js';
import { ignore, sharedAbortController, sleep } from '../util/async.js';
import type { Gate } from '../topology/delay-gates.js';
import type { LadderHooks } from '../topology/delay-ladder.js';
import type { Plan } from '../topology/plan.js';
import type { ConnectionEvent } from '../transport/connection-status.js';
import type { Transport } from '../transport/transport.js';
import { CanaryMonitor } from './canary-monitor.js';
import { type DelayProblem, type DelayDependencies, ladderExists, waitAtMost } from './dependencies.js';
import { GateRelayManager } from './gate-relay-manager.js';
import { QueueKeepAlive } from './queue-keep-alive.js';

/** How long start-up waits to find out which gate queues exist on the broker. */
const GATE_DISCOVERY_TIMEOUT = 2000;

/** The interval between checks of the `orphans` queue. It doubles from `min` up to `max`. */
const ORPHAN_CHECK_INTERVAL = { min: 1000, max: 60_000 };

/** A broker restart takes at least this long, so a shorter outage on the same node was a network problem. */
const SHORTEST_RESTART = 2000;

/** Runs the background tasks for delays: gate relays, canaries and queue renewal. Publishing never waits for them. */
export class DelayMaintenance implements LadderHooks {
  private readonly stopController = sharedAbortController();
  private readonly activeProblems = new Map<string, DelayProblem>();
  private readonly deps: DelayDependencies;
  private readonly relays: GateRelayManager;
  private readonly canary: CanaryMonitor;
  /** False on a test's virtual clock, where checking for broker policies would only slow down `advance()`. */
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

  /** Starts the background tasks. Call it once the app is connected. It never rejects. */
  async start(): Promise<void> {
    const { transport, plan } = this.deps;
    const started = this.findLadder().then(async () => {
      if (this.isRealTime) {
        void new QueueKeepAlive(this.deps, () => this.hasLadder).run(this.hasLadder);
        void this.watchOrphans();
      }
      if (this.hasLadder) await this.relays.startExisting().catch(ignore);
    });
    // With `declare: false`, the app uses only gates that it knows to exist, so start-up waits for the lookup.
    if (!plan().settings.declare) await waitAtMost(transport.clock, GATE_DISCOVERY_TIMEOUT, started);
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

  /** Warns after a likely broker restart or failover that delayed messages may be late, which the app cannot fix. */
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
      'If the broker has restarted or failed over, delayed messages and retries that became due meanwhile can be ' +
        'up to 6 minutes late. To shorten that, lower dead_letter_worker_publisher_confirm_timeout in advanced.config. ' +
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
      // Look for the ladder again: a delayed message may be routed but never sent, as with a rolled-back outbox row.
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
      `Queue ${quote(name)} holds ${messages} delayed message(s) whose target no longer existed when they were due. ` +
      'Republish each to its x-original-exchange and x-original-routingKey, or purge the queue.';
    setProblem(name, messages > 0 ? { state: 'degraded', reason } : undefined);
  }
}
