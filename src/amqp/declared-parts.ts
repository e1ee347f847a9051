import { systemClock } from '../message/clock.js';
import type { RabbitError } from '../message/errors.js';
import { Roll } from '../message/roll.js';
import type { TopologyPart } from '../topology/declaration.js';
import type { PendingPublish } from './backlog.js';
import { undelayable } from './refusals.js';
import type { TopologyKeeper } from './topology-keeper.js';

/** Someone may delete a part, or a target's binding, behind our back. After this long it is declared again. */
const REFRESH_AFTER = 30_000;

/**
 * Declares topology when a publish first needs it, and holds the publish meanwhile. A part that is in use is then
 * declared again now and then, in the background.
 */
export class DeclaredParts {
  /** When each part that has ever been declared is due again. */
  private readonly dueAt = new Map<string, number>();
  /** Those of them that there is reason to think gone. A publish waits for these, but only while the broker answers. */
  private readonly doubted = new Set<string>();
  /** Lines instead of promises, so that a publish that gives up leaves nothing behind. */
  private readonly waiting = new Map<string, Roll<PendingPublish>>();
  private readonly nextSteps = new WeakMap<PendingPublish, () => void>();

  constructor(private readonly keeper: TopologyKeeper) {}

  /** Calls `write` once all of `needs` exist, or else fails the publish. */
  whenDeclared(needs: readonly TopologyPart[], publish: PendingPublish, write: () => void): void {
    const now = systemClock.monotonic();
    const due = needs.filter(({ id }) => this.isTrusted(id) && this.dueAt.get(id)! <= now);
    if (due.length > 0) void this.refresh(due);
    this.advance(needs, publish, write);
    publish.outcome.catch(({ code }: RabbitError) => {
      const partMayBeGone = code === 'REFUSED' || (code === 'UNROUTABLE' && publish.written);
      if (partMayBeGone) for (const { id } of needs) if (this.dueAt.has(id)) this.doubted.add(id);
    });
  }

  /** For a new connection, which may lead to a broker that has lost everything. */
  doubtAll(): void {
    for (const id of this.dueAt.keys()) this.doubted.add(id);
  }

  private isTrusted(id: string): boolean {
    return this.dueAt.has(id) && !this.doubted.has(id);
  }

  private advance(needs: readonly TopologyPart[], publish: PendingPublish, write: () => void): void {
    const index = needs.findIndex(({ id }) => !this.isTrusted(id));
    const part = needs[index];
    if (!part) return write();
    this.nextSteps.set(publish, () => this.advance(needs.slice(index + 1), publish, write));
    publish.join(this.waiting.get(part.id) ?? this.begin(part));
  }

  private begin(part: TopologyPart): Roll<PendingPublish> {
    const line = new Roll<PendingPublish>();
    this.waiting.set(part.id, line);
    this.declare(part).then(
      () => {
        this.waiting.delete(part.id);
        this.doubted.delete(part.id);
        this.dueAt.set(part.id, systemClock.monotonic() + REFRESH_AFTER);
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

  private declare(part: TopologyPart): Promise<void> {
    if (!this.dueAt.has(part.id)) return this.keeper.declare(part.build());
    return new Promise((resolve, reject) => {
      this.keeper.redeclare(part.build(), () => resolve()).then(resolve, reject);
    });
  }

  /** The next publish asks again for a part that the broker refuses, and so learns why. */
  private async refresh(parts: readonly TopologyPart[]): Promise<void> {
    for (const { id } of parts) this.dueAt.set(id, Infinity);
    for (const part of parts) {
      await this.keeper.declare(part.build(), { isRepeat: true }).catch(() => this.doubted.add(part.id));
      this.dueAt.set(part.id, systemClock.monotonic() + REFRESH_AFTER);
    }
  }
}
