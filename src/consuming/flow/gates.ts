import type { ConsumeSettings } from '../../config/settings.js';
import type { Clock } from '../../message/clock.js';
import type { Attempt } from '../attempt.js';
import type { Call } from '../chain.js';
import type { Result } from '../decide.js';
import { Breaker, type Evidence, evidenceOf } from './breaker.js';
import { Concurrency } from './concurrency.js';
import { RateLimit } from './rate-limit.js';

/** The right to make one attempt. Its holder calls `concluded` and `ended` once each, or else `forgo`. */
export interface Pass {
  readonly call: Call;
  /** Whether the handler failed on several messages at once, so that none can be blamed yet. */
  readonly sharesBlame: boolean;
  /** Whether an open breaker let it through, to find out if the outage is over. */
  readonly isProbe: boolean;
  /** Waits for the rate limit once more, after something else has delayed the start. */
  awaitRateLimit(): Promise<void>;
  concluded(result: Result): void;
  ended(): void;
  forgo(): void;
}

/** One call of a handler, as the gates count it. */
export class Turn implements Pass {
  readonly sharesBlame = false;
  readonly call: Call = callHandler;

  constructor(
    private readonly gates: Gates,
    readonly isProbe: boolean,
  ) {
    gates.running += 1;
  }

  concluded(result: Result): void {
    if (this.gates.breaker) this.record(evidenceOf(result));
  }

  record(evidence: Evidence): void {
    this.gates.breaker?.record(evidence, this.isProbe);
  }

  async awaitRateLimit(): Promise<void> {
    await this.gates.rate?.take();
  }

  ended(): void {
    this.gates.running -= 1;
    this.gates.slots.release();
  }

  forgo(): void {
    this.record('none');
    this.ended();
  }
}

/** What a handler call must pass before it starts: a free slot, the breaker, and the rate limit. */
export class Gates {
  /** Handler calls under way. Those that hold a slot but wait for another gate are not counted. */
  running = 0;
  readonly slots: Concurrency;
  readonly breaker: Breaker | undefined;
  readonly rate: RateLimit | undefined;

  constructor(settings: ConsumeSettings, clock: Clock, onBreaker: (open: boolean) => void) {
    // Without acks, messages that waited here would pile up without bound.
    const unlimited = settings.ack === 'none';
    this.slots = new Concurrency(unlimited ? Infinity : settings.concurrency);
    this.breaker =
      settings.breaker && !unlimited ? new Breaker(settings.breaker, clock, onBreaker) : undefined;
    this.rate = settings.rateLimit && !unlimited ? new RateLimit(settings.rateLimit, clock) : undefined;
  }

  get outage(): boolean {
    return this.breaker !== undefined && this.breaker.state !== 'closed';
  }

  /** Undefined if it was sent away. `wanted` is asked after each wait, so that a dead message uses up no start. */
  enter(wanted: () => boolean): Turn | Promise<Turn | undefined> {
    const slot = this.slots.take();
    if (slot === true && !this.breaker && !this.rate) return new Turn(this, false);
    return this.wait(slot, wanted);
  }

  dismiss(): void {
    this.slots.dismiss();
    this.breaker?.dismiss();
    this.rate?.dismiss();
  }

  private async wait(slot: true | Promise<boolean>, wanted: () => boolean): Promise<Turn | undefined> {
    if (!(await slot)) return undefined;
    while (wanted()) {
      const passage = this.breaker ? await this.breaker.take() : 'freely';
      if (!passage) break;
      const isProbe = passage === 'as-probe';
      const mayStart = wanted() && (!this.rate || (await this.rate.take()));
      // The breaker may have opened while this one waited for the rate limit.
      if (mayStart && (isProbe || !this.outage)) return new Turn(this, isProbe);
      this.breaker?.record('none', isProbe);
    }
    this.slots.release();
    return undefined;
  }
}

function callHandler(payload: unknown, { route, ctx }: Attempt): unknown {
  return route.handler.run(payload, ctx);
}
