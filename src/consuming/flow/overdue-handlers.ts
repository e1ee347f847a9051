import { deferred, onAbort } from '../../util/async.js';
import type { QueuePlan } from '../../topology/plan.js';
import type { Attempt } from '../delivery/attempt.js';
import { type ConsumerDependencies, reportWarning } from '../consumer-dependencies.js';
import { describeMessage } from '../delivery/message-identity.js';

/** An overdue handler keeps its slot this long, so that a slow service does not get more calls than `concurrency`. */
const KEEPS_SLOT_FOR = 60_000;

interface OverdueHandler {
  /** A text for the log, such as `Orders.store is still running on message "7"`. */
  readonly description: string;
  readonly since: number;
  readonly orderKey: unknown;
  readonly freeSlot: () => void;
  /** The next message that waits for this handler's order key. */
  waiter?: { readonly stopSignal: AbortSignal; readonly wake: () => void };
}

/**
 * Tracks handlers that keep running after their timeout. They cannot be stopped, and their attempts have already
 * failed. Each keeps its slot for a while, and its order key until it ends, so a late write cannot follow a newer one.
 */
export class OverdueHandlers {
  private readonly withSlot = new Set<OverdueHandler>();
  private readonly byKey = new Map<unknown, OverdueHandler>();
  private readonly slotListeners = new Set<() => void>();

  constructor(
    private readonly queue: QueuePlan,
    private readonly deps: ConsumerDependencies,
    private readonly onChange: () => void,
  ) {}

  get isEmpty(): boolean {
    return this.withSlot.size === 0 && this.byKey.size === 0;
  }

  /** Describes one of the overdue handlers that still hold a concurrency slot. */
  get slotHolder(): string | undefined {
    return this.withSlot.values().next().value?.description;
  }

  /** Describes the overdue handlers whose order key a message is waiting for. */
  get keyHolders(): string[] {
    return this.waiters.map(({ description }) => description);
  }

  /** The messages that wait for an overdue handler's order key, each with that handler's description. */
  get waiters(): { description: string; orderKey: unknown; stopSignal: AbortSignal }[] {
    return [...this.byKey.values()].flatMap(({ waiter, description, orderKey }) =>
      waiter ? { description, orderKey, stopSignal: waiter.stopSignal } : [],
    );
  }

  add({ incoming, route }: Attempt, orderKey: unknown, ended: Promise<void>, freeSlot: () => void): void {
    const description = `${route.handler.name} is still running on ${describeMessage(incoming)}`;
    const since = this.deps.transport.clock.monotonic();
    const handler: OverdueHandler = { description, since, orderKey, freeSlot };
    this.withSlot.add(handler);
    if (orderKey !== undefined) this.byKey.set(orderKey, handler);
    void ended.then(() => this.remove(handler));
    for (const listener of this.slotListeners) listener();
    this.onChange();
  }

  /** Calls `listener` now if an overdue handler holds a slot, and for each new one until the result is called. */
  onSlotHeld(listener: () => void): () => void {
    if (this.withSlot.size > 0) listener();
    this.slotListeners.add(listener);
    return (): void => void this.slotListeners.delete(listener);
  }

  holdsKey(orderKey: unknown): boolean {
    return this.byKey.has(orderKey);
  }

  /** Resolves when the overdue handler frees the order key or the consumer stops. Only one message may wait per key. */
  async whenKeyFree(orderKey: unknown, stopSignal: AbortSignal): Promise<void> {
    const handler = this.byKey.get(orderKey)!;
    const { promise, resolve } = deferred();
    const stopListening = onAbort(stopSignal, resolve);
    handler.waiter = { stopSignal, wake: resolve };
    this.onChange();
    await promise;
    handler.waiter = undefined;
    stopListening();
  }

  /** Frees the concurrency slots that overdue handlers have held for too long. */
  reclaimSlots(): void {
    const now = this.deps.transport.clock.monotonic();
    for (const handler of this.withSlot) {
      if (now - handler.since < KEEPS_SLOT_FOR) return;
      this.withSlot.delete(handler);
      handler.freeSlot();
      const key = handler.orderKey === undefined ? '' : ', but it keeps its order key until it ends';
      reportWarning(
        this.deps,
        { queue: this.queue },
        `${handler.description}, a minute after ctx.signal aborted. Its slot goes to the next message${key}. ` +
          'Pass ctx.signal to the calls that the handler awaits',
      );
    }
  }

  private remove(handler: OverdueHandler): void {
    if (this.withSlot.delete(handler)) handler.freeSlot();
    this.byKey.delete(handler.orderKey);
    handler.waiter?.wake();
    this.onChange();
  }
}
