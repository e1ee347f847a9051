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
