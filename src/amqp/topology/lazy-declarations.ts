import type { LazyTopology } from '../../topology/declaration.js';
import { failedDelay } from '../../transport/broker-errors.js';
import type { PendingPublish } from '../../transport/publish-buffer.js';
import { systemClock } from '../../util/clock.js';
import type { RabbitError } from '../../util/errors.js';
import { SequenceMap } from '../../util/sequence-map.js';
import type { TopologyRecovery } from './topology-recovery.js';

/** Someone may delete a part, or a target's binding, behind our back. After this long it is declared again. */
const REFRESH_AFTER = 30_000;

/**
 * Declares topology when a publish first needs it, and holds the publish meanwhile. A part that is in use is then
 * declared again now and then, in the background.
 */
export class LazyDeclarations {
  /** When each part that has ever been declared is due again. */
  private readonly refreshAt = new Map<string, number>();
  /** Those of them that there is reason to think gone. A publish waits for these, but only while the broker answers. */
  private readonly stale = new Set<string>();
  /** Lines instead of promises, so that a publish that gives up leaves nothing behind. */
  private readonly waiting = new Map<string, SequenceMap<PendingPublish>>();
  private readonly nextSteps = new WeakMap<PendingPublish, () => void>();

  constructor(private readonly recovery: TopologyRecovery) {}

  /** Calls `write` once all of `needs` exist, or else fails the publish. */
  whenDeclared(needs: readonly LazyTopology[], publish: PendingPublish, write: () => void): void {
    const now = systemClock.monotonic();
    const due = needs.filter(({ id }) => this.isDeclared(id) && this.refreshAt.get(id)! <= now);
    if (due.length > 0) void this.refresh(due);
    this.advance(needs, publish, write);
    publish.outcome.catch(({ code }: RabbitError) => {
      const partMayBeGone = code === 'REFUSED' || (code === 'UNROUTABLE' && publish.written);
      if (partMayBeGone) for (const { id } of needs) if (this.refreshAt.has(id)) this.stale.add(id);
    });
  }

  /** For a new connection, which may lead to a broker that has lost everything. */
  markAllStale(): void {
    for (const id of this.refreshAt.keys()) this.stale.add(id);
  }

  private isDeclared(id: string): boolean {
    return this.refreshAt.has(id) && !this.stale.has(id);
  }

  private advance(needs: readonly LazyTopology[], publish: PendingPublish, write: () => void): void {
    const index = needs.findIndex(({ id }) => !this.isDeclared(id));
    const part = needs[index];
    if (!part) return write();
    this.nextSteps.set(publish, () => this.advance(needs.slice(index + 1), publish, write));
    publish.moveTo(this.waiting.get(part.id) ?? this.startDeclaring(part));
  }

  private startDeclaring(part: LazyTopology): SequenceMap<PendingPublish> {
    const publishes = new SequenceMap<PendingPublish>();
    this.waiting.set(part.id, publishes);
    this.declare(part).then(
      () => {
        this.waiting.delete(part.id);
        this.stale.delete(part.id);
        this.refreshAt.set(part.id, systemClock.monotonic() + REFRESH_AFTER);
        for (const publish of publishes.all()) this.nextSteps.get(publish)?.();
      },
      (cause: RabbitError) => {
        this.waiting.delete(part.id);
        const error = failedDelay(part, cause);
        for (const publish of publishes.all()) publish.fail(error);
      },
    );
    return publishes;
  }

  private declare(part: LazyTopology): Promise<void> {
    if (!this.refreshAt.has(part.id)) return this.recovery.declare(part.build());
    return new Promise((resolve, reject) => {
      this.recovery.redeclare(part.build(), () => resolve()).then(resolve, reject);
    });
  }

  /** The next publish asks again for a part that the broker refuses, and so learns why. */
  private async refresh(parts: readonly LazyTopology[]): Promise<void> {
    for (const { id } of parts) this.refreshAt.set(id, Infinity);
    for (const part of parts) {
      await this.recovery.declare(part.build(), { isRepeat: true }).catch(() => this.stale.add(part.id));
      this.refreshAt.set(part.id, systemClock.monotonic() + REFRESH_AFTER);
    }
  }
}
