import type { ConsumeSettings } from '../../config/settings.js';
import type { Clock } from '../../util/clock.js';
import { KeyedMutex } from '../../util/keyed-mutex.js';
import { WaitQueue } from '../../util/wait-queue.js';
import type { Attempt } from '../delivery/attempt.js';
import type { HandlerRoute } from '../handlers/handler-router.js';
import type { AttemptResult } from '../settlement/decide.js';
import { Batcher } from './batcher.js';
import { type CallHealth, callHealthOf, CircuitBreaker } from './circuit-breaker.js';
import { ConcurrencyLimiter } from './concurrency-limiter.js';
import type { CallPermit, Permit } from './permit.js';
import { RateLimiter } from './rate-limiter.js';

/** At shutdown, a partial batch is not started if the rate limit would delay it by more than this. */
const MAX_FLUSH_WAIT = 1000;

/**
 * Decides when a queue's handlers may start: it applies batching, concurrency, the circuit breaker and the rate
 * limit, in that order. It outlives the channel, so a reconnect neither frees a slot nor resets the rate limit.
 */
export class FlowControl {
  /** Handler calls in progress. A call that has a slot but waits for the breaker or rate limit is not counted. */
  running = 0;
  readonly locks = new KeyedMutex();
  readonly slots: ConcurrencyLimiter;
  readonly breaker: CircuitBreaker | undefined;
  readonly rate: RateLimiter | undefined;
  private readonly batchers = new Map<HandlerRoute, Batcher>();
  /** Incremented when waits are cancelled, so that a message that is between two limiters notices it too. */
  private epoch = 0;
  private suspended: WaitQueue | undefined;

  constructor(
    { ack, concurrency, breaker, rateLimit }: ConsumeSettings,
    private readonly clock: Clock,
    onBreakerChange: (open: boolean) => void,
  ) {
    // With `ack: none` there is no prefetch limit, so messages waiting for a limiter would pile up without bound.
    const unlimited = ack === 'none';
    this.slots = new ConcurrencyLimiter(unlimited ? Infinity : concurrency);
    this.breaker = breaker && !unlimited ? new CircuitBreaker(breaker, clock, onBreakerChange) : undefined;
    this.rate = rateLimit && !unlimited ? new RateLimiter(rateLimit, clock) : undefined;
  }

  get isBreakerOpen(): boolean {
    return this.breaker !== undefined && this.breaker.state !== 'closed';
  }

  get isSuspended(): boolean {
    return this.suspended !== undefined;
  }

  /** Gives a permit, or undefined if the wait for it was cancelled. With `alone`, a message gets a batch of its own. */
  acquire(route: HandlerRoute, alone: boolean): Permit | Promise<Permit | undefined> {
    if (!route.batch) return this.acquireCall();
    const batcher = this.batchers.get(route) ?? this.addBatcher(route, route.batch);
    return alone ? batcher.alone() : batcher.join();
  }

  /** Pauses a consumer that cannot cancel its subscription. Its messages wait in `whenResumed` until `resume`. */
  suspend(): void {
    this.suspended ??= new WaitQueue();
  }

  /** Resolves to true when the consumer resumes, or to false if the wait was cancelled. */
  whenResumed(): true | Promise<boolean> {
    return this.suspended?.wait() ?? true;
  }

  resume(): void {
    this.suspended?.wakeAll(true);
    this.suspended = undefined;
  }

  /** Cancels all waits but starts partial batches, unless the breaker is open or the rate limit would delay them. */
  prepareToStop(): void {
    const isRateLimited = this.rate && this.rate.dueAt > this.clock.monotonic() + MAX_FLUSH_WAIT;
    if (this.isBreakerOpen || isRateLimited) return this.cancelWaiting();
    this.cancelLimiterWaits();
    for (const batcher of this.batchers.values()) batcher.flush();
  }

  cancelWaiting(): void {
    this.cancelLimiterWaits();
    for (const batcher of this.batchers.values()) batcher.cancelWaiting();
    this.batchers.clear();
  }

  private acquireCall(): CallPermit | Promise<CallPermit | undefined> {
    const slot = this.slots.acquire();
    if (slot === true && !this.breaker && !this.rate) return new SlotPermit(this, false);
    return this.waitForLimiters(slot);
  }

  /** Checks for cancellation after each wait, so that a cancelled message does not count toward the rate limit. */
  private async waitForLimiters(slot: true | Promise<boolean>): Promise<CallPermit | undefined> {
    const { epoch } = this;
    if (!(await slot)) return undefined;
    while (epoch === this.epoch) {
      const passage = this.breaker ? await this.breaker.acquire() : 'freely';
      if (!passage) break;
      const isProbe = passage === 'as-probe';
      const mayStart = epoch === this.epoch && (!this.rate || (await this.rate.acquire()));
      // The circuit breaker may have opened while this message waited for the rate limit.
      if (mayStart && (isProbe || !this.isBreakerOpen)) return new SlotPermit(this, isProbe);
      this.breaker?.record('none', isProbe);
    }
    this.slots.release();
    return undefined;
  }

  private addBatcher(route: HandlerRoute, settings: NonNullable<HandlerRoute['batch']>): Batcher {
    // Empty batchers are deleted here, because their handlers may have been unsubscribed.
    for (const [other, { isEmpty }] of this.batchers) if (isEmpty) this.batchers.delete(other);
    const batcher = new Batcher(settings, this.clock, () => this.acquireCall());
    this.batchers.set(route, batcher);
    return batcher;
  }

  private cancelLimiterWaits(): void {
    this.epoch += 1;
    this.suspended?.wakeAll(false);
    for (const limiter of [this.locks, this.slots, this.breaker, this.rate]) limiter?.cancelWaiting();
  }
}

/** Holds one concurrency slot for one handler call, and reports the call's result to the circuit breaker. */
class SlotPermit implements CallPermit {
  readonly failedInBatch = false;
  readonly invoke = callHandler;

  constructor(
    private readonly flow: FlowControl,
    readonly isProbe: boolean,
  ) {
    flow.running += 1;
  }

  recordResult(result: AttemptResult): void {
    if (this.flow.breaker) this.recordHealth(callHealthOf(result));
  }

  recordHealth(health: CallHealth): void {
    this.flow.breaker?.record(health, this.isProbe);
  }

  async awaitRateLimit(): Promise<void> {
    await this.flow.rate?.acquire();
  }

  release(): void {
    this.flow.running -= 1;
    this.flow.slots.release();
  }

  cancel(): void {
    this.recordHealth('none');
    this.release();
  }
}

function callHandler(payload: unknown, { route, ctx }: Attempt): unknown {
  return route.handler.run(payload, ctx);
}
