import { backoff, ignore, onAbort, sharedAbortController, sleep } from '../util/async.js';
import { type Clock, systemClock } from '../util/clock.js';
import { describeDatabaseError } from './pool.js';

/**
 * The real milliseconds to pause before the next poll. `dueIn` ends the pause early: it is the time until known work is
 * due, on the app's clock, which is virtual under a `MemoryBroker`.
 */
export type NextPoll = number | { readonly pause: number; readonly dueIn: number | undefined };

/**
 * One run of a background task. It must end when `stopped` aborts. `expectsWork` is false for a routine poll, and true
 * after a `wake()` or a pause of 0.
 */
export type Poll = (stopped: AbortSignal, expectsWork: boolean) => Promise<NextPoll>;

/** Runs a database poll in a loop until it is stopped, with exponential backoff while the poll fails. */
export class PollingTask {
  /** The error message of the last poll, or undefined if it succeeded. */
  failure: string | undefined;
  private readonly aborted = sharedAbortController();
  private readonly stopping = new AbortController();
  /** Aborted by `wake()`, to end the current or the next wait between polls early. */
  private woken = new AbortController();
  private running: Promise<void> | undefined;

  constructor(
    private readonly poll: Poll,
    private readonly afterPoll: () => void,
    private readonly clock: Clock,
  ) {}

  start(): void {
    this.running ??= this.repeat();
  }

  /** Starts the next poll as soon as possible. It does not shorten the backoff after a failed poll. */
  wake(): void {
    this.woken.abort(null);
  }

  /** Stops polling and waits for the current poll, which is aborted at the deadline. */
  async stop(deadline: AbortSignal): Promise<void> {
    this.stopping.abort();
    this.wake();
    await this.abortAtDeadline(deadline, () => this.running);
  }

  /** Stops polling, and then polls one last time, unless the task never started or its last poll failed. */
  async stopAfterFinalPoll(deadline: AbortSignal): Promise<void> {
    await this.stop(deadline);
    if (this.running && this.failure === undefined)
      await this.abortAtDeadline(deadline, () => this.poll(this.aborted.signal, true).then(ignore, ignore));
  }

  private async abortAtDeadline(deadline: AbortSignal, work: () => Promise<void> | undefined): Promise<void> {
    if (deadline.aborted) this.aborted.abort();
    const stopListening = onAbort(deadline, () => this.aborted.abort());
    await work();
    stopListening();
  }

  private async repeat(): Promise<void> {
    for (let failures = 0, pause = 0; !this.stopping.signal.aborted;) {
      const expectsWork = pause === 0 || this.woken.signal.aborted;
      if (this.woken.signal.aborted) this.woken = new AbortController();
      let dueIn: number | undefined;
      try {
        const next = await this.poll(this.aborted.signal, expectsWork);
        ({ pause, dueIn } = typeof next === 'number' ? { pause: next, dueIn: undefined } : next);
        failures = 0;
        this.failure = undefined;
      } catch (error) {
        pause = backoff(++failures);
        this.failure = describeDatabaseError(error);
      }
      if (this.stopping.signal.aborted) return;
      this.afterPoll();
      const cancel = dueIn === undefined ? ignore : this.clock.after(Math.max(dueIn, 0), () => this.wake());
      if (pause > 0) await sleep(systemClock, pause, (failures > 0 ? this.stopping : this.woken).signal);
      cancel();
    }
  }
}
