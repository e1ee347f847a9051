import { systemClock } from '../message/clock.js';
import type { RabbitError } from '../message/errors.js';
import { backoff, sleep } from '../message/waiting.js';
import type { Topology } from '../topology/declaration.js';
import { Declarer, type FailedStep } from './declarer.js';
import type { Session } from './session.js';
import { isMismatch, type SessionGate } from './session-gate.js';

/**
 * Keeps the topology on the broker. It all goes over the consuming connection, which the broker never blocks,
 * and which has to own the exclusive queues.
 */
export class TopologyKeeper {
  private readonly declarers = new WeakMap<Session, Declarer>();
  private wasWhole = false;

  constructor(
    private readonly sessions: SessionGate,
    private readonly closing: AbortSignal,
    private readonly onFailure: (error: RabbitError) => void,
  ) {}

  /**
   * Declares everything on a new session, and keeps trying the steps that fail. The first time, it resolves
   * only once all is there. After a reconnect, one broken object must not keep the whole app down.
   */
  async restore(session: Session, topology: Topology): Promise<void> {
    const failed = await this.declarerOf(session).declareEach(topology);
    const mended = this.mend(session, failed);
    if (!this.wasWhole) await mended;
    this.wasWhole ||= session.alive;
  }

  declare(topology: Topology, signal?: AbortSignal): Promise<void> {
    return this.sessions.run((session) => this.declarerOf(session).declare(topology), signal);
  }

  private async mend(session: Session, firstFailed: FailedStep[]): Promise<void> {
    let failed = firstFailed;
    const culprit = failed.find(({ error }) => session.alive || isMismatch(error));
    if (culprit) this.onFailure(culprit.error);
    for (let round = 1; failed.length > 0 && session.alive && !this.closing.aborted; round++) {
      await sleep(systemClock, backoff(round), this.closing);
      failed = await this.declarerOf(session).declareEach(failed.map(({ step }) => step));
    }
  }

  private declarerOf(session: Session): Declarer {
    const declarer = this.declarers.get(session) ?? new Declarer(session);
    this.declarers.set(session, declarer);
    return declarer;
  }
}
