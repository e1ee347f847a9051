import type { Clock } from '../util/clock.js';
import type { Activity, Run } from './activity.js';

/**
 * Tells which handlers await a reply. The transport never hears that a call has ended, but a call keeps a timer
 * for exactly as long as it waits, and sets it when its request is written and after each reply but the last.
 */
export class ReplyWaits {
  /** The app's clock, which notes the timers that are set for a call. */
  readonly clock: Clock;
  private readonly askers = new Map<string | undefined, Run>();
  private serving: { id: string | undefined; asker: Run } | undefined;

  constructor(
    private readonly inner: Clock,
    private readonly activity: Activity,
  ) {
    this.clock = { ...inner, after: (delay, callback): (() => void) => this.after(delay, callback) };
  }

  /** Runs `step` of the call with this correlation id. Its first step has to say who asks. */
  during(id: string | undefined, step: () => void, asker = this.askers.get(id)): void {
    this.serving = asker && { id, asker };
    try {
      step();
    } finally {
      this.serving = undefined;
    }
  }

  private after(delay: number, callback: () => void): () => void {
    if (!this.serving) return this.inner.after(delay, callback);
    const { id, asker } = this.serving;
    const endWait = this.activity.beginWait(asker);
    this.askers.set(id, asker);
    const end = (): void => {
      this.askers.delete(id);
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
