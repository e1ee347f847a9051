import type { Clock } from '../util/clock.js';
import type { IdleTracker, HandlerRun } from './idle-tracker.js';

/**
 * Tells which handlers await a reply. The transport never hears that a call has ended, but a call keeps a timer
 * for exactly as long as it waits, and sets it when its request is written and after each reply but the last.
 */
export class RpcWaitTracker {
  /** The app's clock, which notes the timers that are set for a call. */
  readonly clock: Clock;
  private readonly callers = new Map<string | undefined, HandlerRun>();
  private currentRequest: { id: string | undefined; caller: HandlerRun } | undefined;

  constructor(
    private readonly inner: Clock,
    private readonly idleTracker: IdleTracker,
  ) {
    this.clock = { ...inner, after: (delay, callback): (() => void) => this.after(delay, callback) };
  }

  /** Runs `step` of the call with this correlation id. Its first step has to say who asks. */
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
