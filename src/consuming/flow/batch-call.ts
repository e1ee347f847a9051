import { inOwnAsyncContext } from '../../util/async-context.js';
import type { Clock } from '../../util/clock.js';
import { type Deferred, deferred, ignore } from '../../util/async.js';
import type { Attempt } from '../delivery/attempt.js';
import type { HandlerInvoker } from '../delivery/middleware-pipeline.js';
import type { AttemptResult } from '../settlement/decide.js';
import { forEachValue, isIterableResult } from '../handlers/iterable-results.js';
import { type CallHealth, callHealthOf } from './circuit-breaker.js';
import type { Permit, CallPermit } from './permit.js';

/**
 * The longest wait for a batch's slower messages. It is short because their timeouts run and shutdown waits for them.
 */
const MAX_WAIT = 1000;

interface Item {
  readonly index: number;
  readonly payload: unknown;
  readonly attempt: Attempt;
  readonly done: Deferred<void>;
  /** The number of messages in the handler call that included this one. Unset until that call. */
  callSize?: number;
}

/**
 * Calls a batch handler once every message of the batch has passed middleware and validation, or failed there. Some may
 * be blocked until others finish, for example by middleware that limits concurrency. So after `wait` the handler is
 * called with the messages that are ready, and the rest follow in further calls, one at a time.
 */
export class BatchCall {
  private ready: Item[] = [];
  private isCalling = false;
  /**
   * The size of the previous handler call. Middleware probably lets no more through at once, so do not wait for more.
   */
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
      if (items.length > 0) await inOwnAsyncContext(() => callHandler(items));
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

  /** Fails the attempts that timed out while waiting for their handler call, since the previous call may never end. */
  private dropAborted(): void {
    if (this.ready.length === 0) return;
    for (const { attempt, done } of this.ready) if (attempt.isAborted) done.reject(attempt.signal.reason);
    this.ready = this.ready.filter(({ attempt }) => !attempt.isAborted);
  }
}

function callHandler(items: readonly Item[]): Promise<void> {
  const { propagation } = items[0]!.attempt.deps;
  if (!propagation) return runHandler(items);
  const messages = items.map(({ attempt }) => attempt.ctx);
  return propagation.whileHandling(messages, () => runHandler(items));
}

async function runHandler(items: readonly Item[]): Promise<void> {
  const { attempt: first } = items[0]!;
  const result = await first.route.handler.run(
    items.map(({ payload }) => payload),
    items.map(({ attempt }) => attempt.ctx),
  );
  if (isIterableResult(result)) await forEachValue(result, ignore, first.signal);
}

/** The permit of one message in a batch. */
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
    if (!this.isExpected) throw new Error('The batch of this message has already started');
    this.isExpected = false;
    const item = (this.item = { index: this.index, payload, attempt, done: deferred() });
    this.batch.arrive(item);
    return item.done.promise;
  };

  /** Does nothing, because the batch itself waits for the rate limit before each further handler call. */
  async awaitRateLimit(): Promise<void> {}

  recordResult(result: AttemptResult): void {
    // A message that timed out before the handler was called may only have been waiting for the rest of its batch.
    const batchSize = this.item?.callSize ?? (isTimeout(result) ? this.batch.size : 1);
    this.failedInBatch = batchSize > 1;
    this.leaveIfExpected();
    this.batch.conclude(callHealthOf(result));
  }

  release(): void {
    // Drop the reference to the payload, because its share of the memory budget now goes to the next message.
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
