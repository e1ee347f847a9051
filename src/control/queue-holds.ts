import type { HoldState } from '../admin/migration/live-migration.js';
import type { ConsumerRegistry } from '../consuming/consumer-registry.js';
import { quote } from '../message/message.js';
import type { Topology } from '../topology/declaration.js';
import { migrationNames } from '../topology/migration-names.js';
import type { Plan } from '../topology/plan.js';
import type { BrokerProbe } from '../transport/maintenance.js';
import { ignore, sharedAbortController, sleep } from '../util/async.js';
import type { Clock } from '../util/clock.js';
import { hasCode } from '../util/errors.js';
import { exchangesLeadingTo } from './hold-coordinator.js';
import type { MigrationRecovery } from './migration-recovery.js';
import { HEARTBEAT_INTERVAL, type HoldRequest } from './protocol.js';
import { declaresQueue, ownerOfStep } from './queue-steps.js';
import { SendGate } from './send-gate.js';

export interface HoldDependencies {
  readonly clock: Clock;
  readonly plan: () => Plan;
  readonly broker: BrokerProbe;
  readonly consumers: () => ConsumerRegistry;
  readonly recovery: MigrationRecovery;
  /** Adapts the plan to the queue as it is on the broker now. */
  readonly compare: (queue: string) => Promise<void>;
  readonly declare: (topology: Topology) => Promise<void>;
  readonly log: (line: string) => void;
}

interface Hold {
  state: HoldState;
  exchanges: ReadonlySet<string>;
  /** Whether the app has reached `state`. */
  isReady: boolean;
  /** Whether the queue may have changed since the app last compared it with its configuration. */
  isStale: boolean;
  heardAt: number;
  steps: Promise<void>;
}

const POLL_INTERVAL = 100;
const RECOVERY_POLL_INTERVAL = 1000;

/** If the command is silent for this long but still has its lock, it hangs. Sends then stop waiting for it. */
const SILENCE_LIMIT = 20 * HEARTBEAT_INTERVAL;

/**
 * Holds this app's consumers, sends and declarations for the queues that are being migrated. A hold lasts as long as
 * the migration's lock, which the broker deletes when the command ends or dies.
 */
export class QueueHolds {
  readonly gate: SendGate;
  private readonly holds = new Map<string, Hold>();
  private readonly stopping = sharedAbortController();

  constructor(private readonly deps: HoldDependencies) {
    this.gate = new SendGate(deps.plan, deps.clock, (queue) => this.discover(queue));
  }

  get queues(): string[] {
    return [...this.holds.keys()];
  }

  has(queue: string | undefined): boolean {
    return queue !== undefined && this.holds.has(queue);
  }

  /** Starts to enter the requested state, and returns whether the app is in it. */
  request({ queue, consumers, sends, exchanges }: HoldRequest): boolean {
    const known = this.holds.get(queue);
    const hold = known ?? this.begin(queue);
    hold.heardAt = this.deps.clock.monotonic();
    const isNew = !known || hold.state.consumers !== consumers || hold.state.sends !== sends;
    if (isNew || exchanges.some((exchange) => !hold.exchanges.has(exchange))) {
      hold.exchanges = new Set([...hold.exchanges, ...exchanges]);
      this.enter(queue, hold, { consumers, sends });
    }
    return hold.isReady;
  }

  /** Asks the broker whether a migration has begun that the app has not heard of. If so, holds all until it hears. */
  async discover(queue: string, broker: BrokerProbe = this.deps.broker): Promise<boolean> {
    if (!this.holds.has(queue) && (await isUnfinished(broker, queue)) && !this.holds.has(queue))
      this.enter(queue, this.begin(queue), { consumers: 'hold', sends: 'hold' });
    return this.holds.has(queue);
  }

  /** Leaves out the steps for held queues. They could recreate an old queue, or bind it beside the holding queue. */
  withoutHeld(topology: Topology): Topology {
    if (this.holds.size === 0) return topology;
    return topology.flatMap((step): Topology => {
      if (step.kind === 'optional') return [{ ...step, steps: this.withoutHeld(step.steps) }];
      return this.has(ownerOfStep(step)) ? [] : [step];
    });
  }

  /** The migration goes on without an instance that is cut off, so it holds everything until it hears again. */
  onConnectionLost(): void {
    for (const [queue, hold] of this.holds) this.enter(queue, hold, { consumers: 'hold', sends: 'hold' });
  }

  stop(): void {
    this.stopping.abort();
    this.gate.failAll();
  }

  private begin(queue: string): Hold {
    const { routing } = this.deps.plan();
    const sources = routing.queues.get(queue)?.bindings.map(({ exchange }) => exchange) ?? [];
    const hold: Hold = {
      state: { consumers: 'run', sends: 'pass' },
      exchanges: new Set(exchangesLeadingTo(routing, sources)),
      isReady: false,
      isStale: true,
      heardAt: this.deps.clock.monotonic(),
      steps: Promise.resolve(),
    };
    this.holds.set(queue, hold);
    this.deps.log(`Queue ${quote(queue)} is being migrated. Its consumers and sends wait when needed`);
    void this.watch(queue, hold);
    return hold;
  }

  /** Holding starts at once. Letting go waits until the app knows what the queue has become. */
  private enter(queue: string, hold: Hold, state: HoldState): void {
    const key = this.deps.plan().routing.queues.get(queue)?.key;
    const consumers = this.deps.consumers();
    const setRule = (): Promise<void> =>
      this.gate.set(queue, { mode: state.sends, exchanges: hold.exchanges });
    const mayChange = state.consumers === 'hold' && state.sends !== 'pass';
    Object.assign(hold, { state, isReady: false, isStale: hold.isStale || mayChange });
    const confirmed = state.sends === 'pass' ? undefined : setRule();
    const drained = state.consumers === 'hold' && key !== undefined ? consumers.hold(key) : undefined;
    hold.steps = hold.steps.then(async () => {
      if (hold.state !== state) return;
      if (!mayChange && hold.isStale) await this.compare(queue, hold);
      if (hold.state !== state) return;
      if (state.sends === 'pass') void setRule();
      if (state.consumers === 'run' && key !== undefined) consumers.release(key);
      void Promise.all([confirmed, drained]).then(() => (hold.isReady ||= hold.state === state));
    });
  }

  /** Keeps trying during an outage, because consuming by an outdated plan could bind the queue twice. */
  private async compare(queue: string, hold: Hold): Promise<void> {
    const { state } = hold;
    while (hold.state === state && !this.stopping.signal.aborted) {
      try {
        await this.deps.compare(queue);
        hold.isStale &&= hold.state !== state;
        return;
      } catch {
        await sleep(this.deps.clock, POLL_INTERVAL, this.stopping.signal);
      }
    }
  }

  private async watch(queue: string, hold: Hold): Promise<void> {
    const { clock } = this.deps;
    const { signal } = this.stopping;
    while (!signal.aborted && this.holds.get(queue) === hold) {
      await sleep(clock, POLL_INTERVAL, signal);
      if (!signal.aborted && (await this.hasEnded(queue, hold).catch(ignore))) await this.end(queue, hold);
    }
    await this.retryRecovery(queue);
  }

  /**
   * A hold also ends if no instance could put the messages back. New ones may still be routed to the holding queue then,
   * so the app keeps trying. It returns when there is a new hold, which has its own `watch`.
   */
  private async retryRecovery(queue: string): Promise<void> {
    const { clock, broker, recovery } = this.deps;
    const { signal } = this.stopping;
    const mayRetry = (): boolean => !signal.aborted && !this.holds.has(queue);
    if (!declaresQueue(this.deps.plan(), queue)) return;
    while (mayRetry() && (await isUnfinished(broker, queue).catch(() => true))) {
      if (mayRetry() && !recovery.isRunning(queue)) recovery.start(queue);
      await sleep(clock, RECOVERY_POLL_INTERVAL, signal);
    }
  }

  private async hasEnded(queue: string, hold: Hold): Promise<boolean> {
    const { clock, broker, recovery } = this.deps;
    const isSilent = clock.monotonic() - hold.heardAt > SILENCE_LIMIT;
    if (recovery.isRunning(queue) || (await exists(broker, 'queue', migrationNames(queue).lock))) {
      if (isSilent && hold.state.sends === 'hold')
        this.enter(queue, hold, { ...hold.state, sends: 'divert' });
      return false;
    }
    if (!(await isUnfinished(broker, queue))) return true;
    // An app that cannot put the messages back gives the others some time to do so.
    return !recovery.start(queue) && isSilent;
  }

  private async end(queue: string, hold: Hold): Promise<void> {
    const state: HoldState = { consumers: 'run', sends: 'pass' };
    this.enter(queue, hold, state);
    await hold.steps;
    if (hold.state !== state || this.stopping.signal.aborted) return;
    this.holds.delete(queue);
    void this.gate.set(queue, undefined);
    this.deps.log(`Queue ${quote(queue)} is no longer held for a migration`);
    const { routing, queues } = this.deps.plan();
    const key = routing.queues.get(queue)?.key;
    // This app's file may have bindings that the command's file lacks.
    if (key !== undefined) await this.deps.declare(queues.get(key)!.topology).catch(ignore);
  }
}

function isUnfinished(broker: BrokerProbe, queue: string): Promise<boolean> {
  return exists(broker, 'exchange', migrationNames(queue).unfinished);
}

/** Recent brokers refuse even a passive declare to a user without any permission on that name. */
function exists(broker: BrokerProbe, kind: 'queue' | 'exchange', name: string): Promise<boolean> {
  return broker.exists({ kind, name }).catch((error: unknown) => {
    if (hasCode(error, 'ACCESS_REFUSED')) return false;
    throw error;
  });
}
