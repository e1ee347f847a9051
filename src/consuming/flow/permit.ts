import type { HandlerInvoker } from '../delivery/middleware-pipeline.js';
import type { AttemptResult } from '../settlement/decide.js';
import type { CallHealth } from './circuit-breaker.js';

/** Permission to run a handler on one message. Call `recordResult` and `release` once each, or `cancel` if unused. */
export interface Permit {
  readonly invoke: HandlerInvoker;
  /** True if the message failed in a batch with others, so it is not yet known which of them caused the failure. */
  readonly failedInBatch: boolean;
  /** True if an open circuit breaker let this message through to test whether the outage is over. */
  readonly isProbe: boolean;
  /** Waits for the rate limit again, because something else has delayed the handler's start. */
  awaitRateLimit(): Promise<void>;
  recordResult(result: AttemptResult): void;
  release(): void;
  cancel(): void;
}

/** The permit for one handler call. All messages of a batch share one. */
export interface CallPermit extends Permit {
  recordHealth(health: CallHealth): void;
}
