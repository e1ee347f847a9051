import { errorMessage } from '../util/errors.js';
import { quote } from '../message/message.js';
import { ignore } from '../util/async.js';
import type { Gate } from '../topology/delay-gates.js';
import { type DelayDependencies, exists } from './dependencies.js';
import { GateRelay } from './gate-relay.js';

/** A gate that is missing or forbidden is tried again by the first message for it after this long. */
const RETRY_INTERVAL = 30_000;

/** Runs a relay for each gate that needs one, and knows which gates an app that declares nothing can use. */
export class GateRelayManager {
  /** By label, as are the others. */
  private readonly running = new Map<string, Promise<void>>();
  private readonly failedAt = new Map<string, number>();
  private readonly usable = new Set<string>();

  constructor(private readonly deps: DelayDependencies) {}

  canUse({ label }: Gate): boolean {
    return this.usable.has(label) || (this.deps.plan().settings.declare && !this.failedAt.has(label));
  }

  /** For the gates of the configuration's exchanges that exist already, and may get an earlier process's messages. */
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

  /** Resolves once the relay runs, or has failed to start. */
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
        // Another app may have the permission, and only one relays a gate at a time.
        this.failedAt.set(label, Infinity);
      },
      (error: unknown) => {
        if (!isKnown) this.recordFailure(gate, error);
      },
    );
    this.running.set(
      label,
      ended.finally(() => this.running.delete(label)),
    );
    await subscribed.catch(ignore);
  }

  /** Call it once `stopping` has fired. */
  async stopped(): Promise<void> {
    await Promise.all(this.running.values());
  }

  private async prepare(gate: Gate, isKnown: boolean): Promise<boolean> {
    const { transport, plan, stopSignal } = this.deps;
    if (!isKnown) {
      // The publish itself reports a missing exchange.
      if (!(await exists(this.deps, gate.target))) return false;
      for (const part of plan().ladder.topologyForGate(gate))
        await transport.declare(part.build(), stopSignal);
    }
    // Even with no relay, it keeps a full queue's messages apart from the others.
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
        ? 'is dropped unnoticed if no binding matches when it is due'
        : 'can be held up by a full queue that it is not meant for';
    warn(`A delayed message to exchange ${quote(target.name)} ${risk}. ${errorMessage(error)}`);
  }
}
