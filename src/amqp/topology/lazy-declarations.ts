import type { LazyTopology } from '../../topology/declaration.js';
import { failedDelay } from '../../transport/broker-errors.js';
import type { PendingPublish } from '../../transport/publish-buffer.js';
import { systemClock } from '../../util/clock.js';
import type { RabbitError } from '../../util/errors.js';
import { SequenceMap } from '../../util/sequence-map.js';
import type { TopologyRecovery } from './topology-recovery.js';

/** Topology in use is declared again after this long, in case someone has deleted a queue, exchange or binding. */
const REFRESH_AFTER = 30_000;

/**
 * Declares topology, such as the delay ladder, when a publish first needs it, and holds the publish until then.
 * Topology that stays in use is declared again periodically, in the background.
 */
export class LazyDeclarations {
  /** For each topology part declared so far, the time at which to declare it again. */
  private readonly refreshAt = new Map<string, number>();
  /** Parts that may have been deleted. A publish waits for them to be declared again, unless the broker is stalled. */
  private readonly stale = new Set<string>();
  /** The publishes waiting for each part. Unlike promise callbacks, list entries are freed when a publish times out. */
  private readonly waiting = new Map<string, SequenceMap<PendingPublish>>();
  private readonly nextSteps = new WeakMap<PendingPublish, () => void>();

  constructor(private readonly recovery: TopologyRecovery) {}

  /** Calls `write` once all the topology in `needs` is declared. Fails the publish if a declaration fails. */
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

  /** Called after a reconnect, because the broker may have lost its topology in the meantime. */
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

  /** A part that fails to refresh is marked stale, so that the next publish declares it again and gets the error. */
  private async refresh(parts: readonly LazyTopology[]): Promise<void> {
    for (const { id } of parts) this.refreshAt.set(id, Infinity);
    for (const part of parts) {
      await this.recovery.declare(part.build(), { isRepeat: true }).catch(() => this.stale.add(part.id));
      this.refreshAt.set(part.id, systemClock.monotonic() + REFRESH_AFTER);
    }
  }
}
