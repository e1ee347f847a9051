import type { Clock } from '../util/clock.js';
import type { HandlerRun, IdleTracker } from './idle-tracker.js';

/**
 * Detects which handlers are waiting for an RPC reply. The transport is not told when a request ends, so this watches
 * its timeout timer, which is set when the request is written and after each reply except the last.
 */
export class RpcWaitTracker {
  /** The clock given to the app. It records the timers that are set while `during` runs. */
  readonly clock: Clock;
  private readonly callers = new Map<string | undefined, HandlerRun>();
  private currentRequest: { id: string | undefined; caller: HandlerRun } | undefined;

  constructor(
    private readonly inner: Clock,
    private readonly idleTracker: IdleTracker,
  ) {
    this.clock = { ...inner, after: (delay, callback): (() => void) => this.after(delay, callback) };
  }

  /** Attributes the timers that `step` sets to the request with this correlation id. The first call must pass `caller`. */
  during(id: string | undefined, step: () => void, caller = this.callers.get(id)): void {
    this.currentRequest = caller && { id, caller };
    try {
      step();
    } finally {
      this.currentRequest = undefined;
    }
  }

  private after(delay: number, callback: () => void): () => void {
    if (!this.currentRequest) return this.inner.after(delay, callback);
    const { id, caller } = this.currentRequest;
    const endWait = this.idleTracker.beginWait(caller);
    this.callers.set(id, caller);
    const end = (): void => {
      this.callers.delete(id);
      endWait();
      cancel();
    };
    const cancel = this.inner.after(delay, () => {
      end();
      callback();
    });
    return end;
  }
}
