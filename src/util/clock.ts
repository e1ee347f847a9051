/** All timing goes through a clock, so that a test can replace it. */
export interface Clock {
  /** Milliseconds since the epoch. */
  now(): number;
  /** Milliseconds on a monotonic clock, which never jumps. Only the difference of two readings has a meaning. */
  monotonic(): number;
  /** Calls back once after `delay` milliseconds, unless the returned function is called first. */
  after(delay: number, callback: () => void): () => void;
  /** Makes a test's frozen clock advance by itself until `done` settles, because the test will not advance it. */
  runUntil?(done: Promise<unknown>): void;
  /** Present on a test's frozen clock. */
  readonly virtual?: VirtualTime;
}

/** Lets background work that does real I/O, such as the outbox relay, keep in step with a `MemoryBroker`'s clock. */
export interface VirtualTime {
  /** Runs `work`. The clock stands still meanwhile, except while `work` waits for the broker. */
  track<T>(work: () => Promise<T>): Promise<T>;
  /** Marks the calling handler or tracked work as waiting, so the clock may move, until the returned function is called. */
  beginWait(): () => void;
  /** Calls `check` before the broker reports that it is idle, until the returned function is called. */
  beforeIdle(check: () => void): () => void;
  /** Has the `beforeIdle` checks run again, because there is new work that the broker has not seen. */
  checkAgain(): void;
}

/** Node fires a timer with a longer delay than this immediately. */
const MAX_TIMER_DELAY = 2 ** 31 - 1;

export const systemClock: Clock = {
  now: (): number => Date.now(),
  monotonic: (): number => performance.now(),
  after(delay: number, callback: () => void): () => void {
    if (delay <= MAX_TIMER_DELAY) {
      const timer = setTimeout(callback, Math.ceil(delay));
      return (): void => clearTimeout(timer);
    }
    let cancel = this.after(MAX_TIMER_DELAY, () => (cancel = this.after(delay - MAX_TIMER_DELAY, callback)));
    return (): void => cancel();
  },
};
