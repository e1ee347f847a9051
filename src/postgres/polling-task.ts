import { systemClock } from '../util/clock.js';
import { backoff, ignore, onAbort, sharedAbortController, sleep } from '../util/async.js';
import { describeDatabaseError } from './pool.js';

/** One round of background work. It resolves to the pause before the next, and ends when the signal fires. */
export type Poll = (stopped: AbortSignal) => Promise<number>;

/** Repeats a round until it is stopped, and backs off while that fails. */
export class PollingTask {
  /** Why the last round failed, if it did. */
  failure: string | undefined;
  private readonly aborted = sharedAbortController();
  private readonly stopping = new AbortController();
  /** Fires when the present or the coming pause is to be cut short. */
  private woken = new AbortController();
  private running: Promise<void> | undefined;

  constructor(
    private readonly poll: Poll,
    private readonly afterPoll: () => void,
  ) {}

  start(): void {
    this.running ??= this.repeat();
  }

  /** Has another round start as soon as possible, unless the last one failed. */
  wake(): void {
    this.woken.abort(null);
  }

  /** Starts no further round, and gives the present one until the deadline. */
  async stop(deadline: AbortSignal): Promise<void> {
    this.stopping.abort();
    this.wake();
    await this.abortAtDeadline(deadline, () => this.running);
  }

  /** As `stop`, and then runs one last round, if the others went well. */
  async stopAfterFinalPoll(deadline: AbortSignal): Promise<void> {
    await this.stop(deadline);
    if (this.running && this.failure === undefined)
      await this.abortAtDeadline(deadline, () => this.poll(this.aborted.signal).then(ignore, ignore));
  }

  private async abortAtDeadline(deadline: AbortSignal, work: () => Promise<void> | undefined): Promise<void> {
    if (deadline.aborted) this.aborted.abort();
    const stopListening = onAbort(deadline, () => this.aborted.abort());
    await work();
    stopListening();
  }

  private async repeat(): Promise<void> {
    for (let failures = 0; !this.stopping.signal.aborted;) {
      if (this.woken.signal.aborted) this.woken = new AbortController();
      let pause: number;
      try {
        pause = await this.poll(this.aborted.signal);
        failures = 0;
        this.failure = undefined;
      } catch (error) {
        pause = backoff(++failures);
        this.failure = describeDatabaseError(error);
      }
      if (this.stopping.signal.aborted) return;
      this.afterPoll();
      if (pause > 0) await sleep(systemClock, pause, (failures > 0 ? this.stopping : this.woken).signal);
    }
  }
}
