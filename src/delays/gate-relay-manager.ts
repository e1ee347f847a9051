import { errorMessage } from '../util/errors.js';
import { quote } from '../message/message.js';
import { ignore } from '../util/async.js';
import type { Gate } from '../topology/delay-gates.js';
import { type DelayDependencies, exists } from './dependencies.js';
import { GateRelay } from './gate-relay.js';

/** After a relay fails to start, the next delayed message for its gate retries it once this time has passed. */
const RETRY_INTERVAL = 30_000;

/** Starts and stops the gate relays, and tracks which gates are usable, which matters under `declare: false`. */
export class GateRelayManager {
  /** The running relays. This map and the two collections below are keyed by gate label. */
  private readonly running = new Map<string, Promise<void>>();
  private readonly failedAt = new Map<string, number>();
  private readonly usable = new Set<string>();

  constructor(private readonly deps: DelayDependencies) {}

  canUse({ label }: Gate): boolean {
    return this.usable.has(label) || (this.deps.plan().settings.declare && !this.failedAt.has(label));
  }

  /** Starts relays for the configured exchanges' existing gates, which may get messages from an earlier process. */
  async startExisting(): Promise<void> {
    const { ladder, settings } = this.deps.plan();
    const gates = settings.exchanges
      .filter(({ internal }) => !internal)
      .flatMap(({ name }) => ladder.gatesOf({ kind: 'exchange', name }))
      .filter(({ kind }) => kind !== 'main');
    for (const gate of gates) {
      const name = ladder.objects.gateName(gate);
      if (await exists(this.deps, { kind: 'queue', name })) await this.start(gate, { isKnown: true });
    }
  }

  /** Starts a gate's relay, and resolves once it runs or has failed. `isKnown` means the gate is known to exist. */
  async start(gate: Gate, { isKnown = false }: { isKnown?: boolean } = {}): Promise<void> {
    const { label } = gate;
    const { transport, stopSignal } = this.deps;
    const isTooSoon = transport.clock.monotonic() - (this.failedAt.get(label) ?? -Infinity) < RETRY_INTERVAL;
    if (this.running.has(label) || isTooSoon || stopSignal.aborted) return;

    const relay = new GateRelay(this.deps, gate);
    const subscribed = this.prepare(gate, isKnown).then((isReady) =>
      isReady ? relay.subscribe() : undefined,
    );
    const ended = subscribed.then(
      async (subscription) => {
        if (!subscription) return;
        this.usable.add(label);
        this.failedAt.delete(label);
        await relay.keepSubscribed(subscription);
        if (!relay.accessError || gate.kind !== 'limited') this.usable.delete(label);
        if (!relay.accessError) return;
        if (!isKnown) this.recordFailure(gate, relay.accessError);
        // Never retry: a gate has one active consumer, and this app would displace one that does have write access.
        this.failedAt.set(label, Infinity);
      },
      (error: unknown) => {
        if (!isKnown) this.recordFailure(gate, error);
      },
    );
    const removed = ended.finally(() => this.running.delete(label));
    this.running.set(label, removed);
    await subscribed.catch(ignore);
  }

  /** Resolves when all relays have ended. Call it after `stopSignal` has aborted. */
  async stopped(): Promise<void> {
    await Promise.all(this.running.values());
  }

  private async prepare(gate: Gate, isKnown: boolean): Promise<boolean> {
    const { transport, plan, stopSignal } = this.deps;
    if (!isKnown) {
      // A missing target exchange needs no warning here, because the delayed publish itself fails with that error.
      if (!(await exists(this.deps, gate.target))) return false;
      for (const part of plan().ladder.topologyForGate(gate))
        await transport.declare(part.build(), stopSignal);
    }
    // A `limited` gate is useful even without a relay: it keeps messages for a full queue from blocking the others.
    if (gate.kind === 'limited') this.usable.add(gate.label);
    return true;
  }

  private recordFailure({ kind, label, target }: Gate, error: unknown): void {
    const { transport, stopSignal, warn } = this.deps;
    const isFirst = !this.failedAt.has(label);
    this.failedAt.set(label, transport.clock.monotonic());
    if (!isFirst || stopSignal.aborted || this.usable.has(label) || kind === 'main') return;
    const risk =
      kind === 'unmatched'
        ? 'is silently dropped if no binding matches when it is due'
        : 'can be held up by a full queue that it is not routed to';
    warn(`A delayed message to exchange ${quote(target.name)} ${risk}. ${errorMessage(error)}`);
  }
}
