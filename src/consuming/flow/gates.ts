import type { ConsumeSettings } from '../../config/settings.js';
import type { Clock } from '../../util/clock.js';
import type { Attempt } from '../delivery/attempt.js';
import type { HandlerInvoker } from '../delivery/middleware-pipeline.js';
import type { AttemptResult } from '../settlement/decide.js';
import { CircuitBreaker, type CallHealth, callHealthOf } from './circuit-breaker.js';
import { ConcurrencyLimiter } from './concurrency-limiter.js';
import { RateLimiter } from './rate-limiter.js';

/** The right to make one attempt. Its holder calls `concluded` and `ended` once each, or else `forgo`. */
export interface Permit {
  readonly invoke: HandlerInvoker;
  /** Whether the handler failed on several messages at once, so that none can be blamed yet. */
  readonly failedInBatch: boolean;
  /** Whether an open breaker let it through, to find out if the outage is over. */
  readonly isProbe: boolean;
  /** Waits for the rate limit once more, after something else has delayed the start. */
  awaitRateLimit(): Promise<void>;
  recordResult(result: AttemptResult): void;
  release(): void;
  cancel(): void;
}

/** One call of a handler, as the gates count it. */
export class CallPermit implements Permit {
  readonly failedInBatch = false;
  readonly invoke: HandlerInvoker = callHandler;

  constructor(
    private readonly gates: Gates,
    readonly isProbe: boolean,
  ) {
    gates.running += 1;
  }

  recordResult(result: AttemptResult): void {
    if (this.gates.breaker) this.record(callHealthOf(result));
  }

  record(health: CallHealth): void {
    this.gates.breaker?.record(health, this.isProbe);
  }

  async awaitRateLimit(): Promise<void> {
    await this.gates.rate?.acquire();
  }

  release(): void {
    this.gates.running -= 1;
    this.gates.slots.release();
  }

  cancel(): void {
    this.record('none');
    this.release();
  }
}

/** What a handler call must pass before it starts: a free slot, the breaker, and the rate limit. */
export class Gates {
  /** Handler calls under way. Those that hold a slot but wait for another gate are not counted. */
  running = 0;
  readonly slots: ConcurrencyLimiter;
  readonly breaker: CircuitBreaker | undefined;
  readonly rate: RateLimiter | undefined;

  constructor(settings: ConsumeSettings, clock: Clock, onBreaker: (open: boolean) => void) {
    // Without acks, messages that waited here would pile up without bound.
    const unlimited = settings.ack === 'none';
    this.slots = new ConcurrencyLimiter(unlimited ? Infinity : settings.concurrency);
    this.breaker =
      settings.breaker && !unlimited ? new CircuitBreaker(settings.breaker, clock, onBreaker) : undefined;
    this.rate = settings.rateLimit && !unlimited ? new RateLimiter(settings.rateLimit, clock) : undefined;
  }

  get outage(): boolean {
    return this.breaker !== undefined && this.breaker.state !== 'closed';
  }

  /** Undefined if it was sent away. `wanted` is asked after each wait, so that a dead message uses up no start. */
  enter(wanted: () => boolean): CallPermit | Promise<CallPermit | undefined> {
    const slot = this.slots.acquire();
    if (slot === true && !this.breaker && !this.rate) return new CallPermit(this, false);
    return this.wait(slot, wanted);
  }

  dismiss(): void {
    this.slots.cancelWaiting();
    this.breaker?.cancelWaiting();
    this.rate?.cancelWaiting();
  }

  private async wait(slot: true | Promise<boolean>, wanted: () => boolean): Promise<CallPermit | undefined> {
    if (!(await slot)) return undefined;
    while (wanted()) {
      const passage = this.breaker ? await this.breaker.acquire() : 'freely';
      if (!passage) break;
      const isProbe = passage === 'as-probe';
      const mayStart = wanted() && (!this.rate || (await this.rate.acquire()));
      // The breaker may have opened while this one waited for the rate limit.
      if (mayStart && (isProbe || !this.outage)) return new CallPermit(this, isProbe);
      this.breaker?.record('none', isProbe);
    }
    this.slots.release();
    return undefined;
  }
}

function callHandler(payload: unknown, { route, ctx }: Attempt): unknown {
  return route.handler.run(payload, ctx);
}
