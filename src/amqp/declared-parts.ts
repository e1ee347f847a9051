import { systemClock } from '../message/clock.js';
import type { RabbitError } from '../message/errors.js';
import { Roll } from '../message/roll.js';
import type { Topology, TopologyPart } from '../topology/declaration.js';
import type { PendingPublish } from './backlog.js';
import { undelayable } from './refusals.js';

/** Someone may delete a part, or a target's binding, behind our back. After this long it is declared again. */
const LIFETIME = 30_000;

/** Declares topology when a publish first needs it, and holds the publish meanwhile. */
export class DeclaredParts {
  /** When each part was declared, oldest first. */
  private readonly declared = new Map<string, number>();
  /** Lines instead of promises, so that a publish that gives up leaves nothing behind. */
  private readonly waiting = new Map<string, Roll<PendingPublish>>();
  private readonly nextSteps = new WeakMap<PendingPublish, () => void>();

  constructor(private readonly declare: (topology: Topology) => Promise<void>) {}

  /** Calls `write` once all of `needs` exist, or else fails the publish. */
  whenDeclared(needs: readonly TopologyPart[], publish: PendingPublish, write: () => void): void {
    this.forgetOld();
    this.advance(needs, publish, write);
    publish.outcome.catch(({ code }: RabbitError) => {
      const partMayBeGone = code === 'REFUSED' || (code === 'UNROUTABLE' && publish.written);
      if (partMayBeGone) for (const { id } of needs) this.declared.delete(id);
    });
  }

  forgetAll(): void {
    this.declared.clear();
  }

  private advance(needs: readonly TopologyPart[], publish: PendingPublish, write: () => void): void {
    const index = needs.findIndex(({ id }) => !this.declared.has(id));
    const part = needs[index];
    if (!part) return write();
    this.nextSteps.set(publish, () => this.advance(needs.slice(index + 1), publish, write));
    publish.join(this.waiting.get(part.id) ?? this.begin(part));
  }

  private begin(part: TopologyPart): Roll<PendingPublish> {
    const line = new Roll<PendingPublish>();
    this.waiting.set(part.id, line);
    this.declare(part.build()).then(
      () => {
        this.waiting.delete(part.id);
        this.declared.set(part.id, systemClock.monotonic());
        for (const publish of line.all()) this.nextSteps.get(publish)?.();
      },
      (cause: RabbitError) => {
        this.waiting.delete(part.id);
        const error = undelayable(part, cause);
        for (const publish of line.all()) publish.fail(error);
      },
    );
    return line;
  }

  private forgetOld(): void {
    const now = systemClock.monotonic();
    for (const [id, declaredAt] of this.declared) {
      if (now - declaredAt < LIFETIME) break;
      this.declared.delete(id);
    }
  }
}
