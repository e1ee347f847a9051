import { ignore, sharedAbort, sleep } from '../message/waiting.js';
import type { Gate } from '../topology/delay-gates.js';
import type { LadderApp } from '../topology/delay-ladder.js';
import type { Plan } from '../topology/plan.js';
import type { ConnectionEvent } from '../transport/connection-status.js';
import type { Transport } from '../transport/transport.js';
import type { DelayProblem, DelayTools } from './delay-tools.js';
import { GateRelays } from './gate-relays.js';

/** Start-up waits at most this long to learn which gates exist. */
const FINDING_GATES = 2000;

/** All that a running app does for the delay ladder in the background. No publish waits for any of it. */
export class DelayUpkeep implements LadderApp {
  private readonly stopping = sharedAbort();
  private readonly found = new Map<string, DelayProblem>();
  private readonly tools: DelayTools;
  private readonly relays: GateRelays;

  constructor(transport: Transport, plan: () => Plan, report: (event: ConnectionEvent) => void) {
    const warn = (reason: string): void => report({ type: 'broker.warning', reason });
    const setProblem = (key: string, problem?: DelayProblem): void => {
      if (!problem) return void this.found.delete(key);
      const isNew = this.found.get(key)?.state !== problem.state;
      this.found.set(key, problem);
      if (isNew) warn(problem.reason);
    };
    this.tools = { transport, plan, stopping: this.stopping.signal, warn, setProblem };
    this.relays = new GateRelays(this.tools);
  }

  problems(): DelayProblem[] {
    return [...this.found.values()];
  }

  /** Call it once connected. It never rejects. */
  async start(): Promise<void> {
    const { transport, plan } = this.tools;
    const finished = new AbortController();
    void this.relays
      .startExisting()
      .catch(ignore)
      .then(() => finished.abort());
    // An app that declares nothing can use a gate only once it has found it.
    if (!plan().settings.declare) await sleep(transport.clock, FINDING_GATES, finished.signal);
  }

  stop(): Promise<void> {
    this.stopping.abort();
    return this.relays.stopped();
  }

  now(): number {
    return this.tools.transport.clock.now();
  }

  canUse(gate: Gate): boolean {
    return this.relays.canUse(gate);
  }

  routed(gate: Gate): void {
    if (gate.kind !== 'main') void this.relays.start(gate);
  }
}
