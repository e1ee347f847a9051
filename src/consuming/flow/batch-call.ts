import type { Clock } from '../../util/clock.js';
import { type Deferred, deferred, ignore } from '../../util/async.js';
import type { Attempt } from '../delivery/attempt.js';
import type { HandlerInvoker } from '../delivery/middleware-pipeline.js';
import type { AttemptResult } from '../settlement/decide.js';
import { forEachValue, isIterableResult } from '../handlers/iterable-results.js';
import { type CallHealth, callHealthOf } from './circuit-breaker.js';
import type { Permit, CallPermit } from './permit.js';

/** The messages of a batch have started, so their timeouts run and shutdown waits for them. */
const MAX_WAIT = 1000;

interface Item {
  readonly index: number;
  readonly payload: unknown;
  readonly attempt: Attempt;
  readonly done: Deferred<void>;
  /** How many messages the handler got with it, itself included. Unset until then. */
  callSize?: number;
}

/**
 * Calls the handler once every message has either come through its own chain, or fallen out of it. Some may be
 * unable to until others have finished, as behind middleware with few permits. So at `wait` it calls with those
 * that it has, and the rest follows in further calls, one at a time.
 */
export class BatchCall {
  private ready: Item[] = [];
  private isCalling = false;
  /** As many as came through together before are likely all that can. */
  private lastCallSize = Infinity;
  private cancelTimer: (() => void) | undefined;
  private readonly health = new Set<CallHealth>();
  private notArrived: number;
  private withoutResult: number;
  private notEnded: number;

  constructor(
    readonly permit: CallPermit,
    readonly size: number,
    private readonly wait: number,
    private readonly clock: Clock,
  ) {
    this.notArrived = this.withoutResult = this.notEnded = size;
  }

  arrive(item?: Item): void {
    if (item) this.ready.push(item);
    this.notArrived -= 1;
    this.callWhenDue();
  }

  conclude(health: CallHealth): void {
    this.dropAborted();
    this.health.add(health);
    if (--this.withoutResult > 0) return;
    this.permit.recordHealth(
      this.health.has('works') ? 'works' : this.health.has('fails') ? 'fails' : 'none',
    );
  }

  end(): void {
    if (--this.notEnded === 0) this.permit.release();
  }

  private callWhenDue(): void {
    const [first] = this.ready;
    if (!first || this.isCalling) return;
    if (this.notArrived === 0 || this.ready.length >= this.lastCallSize) return void this.call();
    const { timeout } = first.attempt.incoming.queue.consume;
    const wait = Math.min(this.wait, MAX_WAIT, timeout / 2);
    this.cancelTimer ??= this.clock.after(wait, () => void this.call());
  }

  private async call(): Promise<void> {
    this.cancelTimer?.();
    this.cancelTimer = undefined;
    this.isCalling = true;
    if (this.lastCallSize < Infinity) await this.permit.awaitRateLimit();
    const items = this.takeReady();
    try {
      if (items.length > 0) await callHandler(items);
      for (const { done } of items) done.resolve();
    } catch (error) {
      for (const { done } of items) done.reject(error);
    }
    this.isCalling = false;
    this.callWhenDue();
  }

  private takeReady(): Item[] {
    this.dropAborted();
    const items = this.ready.toSorted((a, b) => a.index - b.index);
    this.ready = [];
    this.lastCallSize = items.length;
    for (const item of items) item.callSize = items.length;
    return items;
  }

  /** Ends the attempts that timed out while they waited, since the call before theirs may never end. */
  private dropAborted(): void {
    if (this.ready.length === 0) return;
    for (const { attempt, done } of this.ready) if (attempt.isAborted) done.reject(attempt.signal.reason);
    this.ready = this.ready.filter(({ attempt }) => !attempt.isAborted);
  }
}

async function callHandler(items: readonly Item[]): Promise<void> {
  const { attempt: first } = items[0]!;
  const result = await first.route.handler.run(
    items.map(({ payload }) => payload),
    items.map(({ attempt }) => attempt.ctx),
  );
  if (isIterableResult(result)) await forEachValue(result, ignore, first.signal);
}

/** One message's place in a batch. */
export class BatchPermit implements Permit {
  failedInBatch = false;
  private isExpected = true;
  private item: Item | undefined;

  constructor(
    private readonly batch: BatchCall,
    private readonly index: number,
  ) {}

  get isProbe(): boolean {
    return this.batch.permit.isProbe;
  }

  readonly invoke: HandlerInvoker = (payload, attempt): Promise<void> => {
    if (!this.isExpected) throw new Error('The batch of this message has already left');
    this.isExpected = false;
    const item = (this.item = { index: this.index, payload, attempt, done: deferred() });
    this.batch.arrive(item);
    return item.done.promise;
  };

  /** The batch does that, before each further call. */
  async awaitRateLimit(): Promise<void> {}

  recordResult(result: AttemptResult): void {
    // One that timed out before its call may only have been waiting for the others.
    const suspects = this.item?.callSize ?? (isTimeout(result) ? this.batch.size : 1);
    this.failedInBatch = suspects > 1;
    this.leaveIfExpected();
    this.batch.conclude(callHealthOf(result));
  }

  release(): void {
    // The payload's memory is given to the next message now.
    this.item = undefined;
    this.leaveIfExpected();
    this.batch.end();
  }

  cancel(): void {
    this.recordResult({ kind: 'abandoned' });
    this.release();
  }

  private leaveIfExpected(): void {
    if (!this.isExpected) return;
    this.isExpected = false;
    this.batch.arrive();
  }
}

function isTimeout(result: AttemptResult): boolean {
  return (
    result.kind === 'failed' && result.error instanceof DOMException && result.error.name === 'TimeoutError'
  );
}
