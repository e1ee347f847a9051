import type { Clock } from '../util/clock.js';

interface Timer {
  readonly callback: () => void;
}

/** A clock that stands still until it is moved. Timers that fall due together fire in the order of setting. */
export class VirtualClock implements Clock {
  private time = Date.now();
  private readonly timers = new Map<number, Set<Timer>>();
  /** The keys of `timers`, latest first. */
  private readonly times: number[] = [];

  /** `defer` runs a timer that is due already. */
  constructor(private readonly defer: (task: () => void) => void) {}

  now(): number {
    return this.time;
  }

  monotonic(): number {
    return this.time;
  }

  after(delay: number, callback: () => void): () => void {
    const timer = { callback };
    const due = this.dueAt(this.time + Math.max(Math.ceil(delay), 0)).add(timer);
    if (delay <= 0) this.defer(() => due.delete(timer) && callback());
    return (): void => void due.delete(timer);
  }

  /** Moves to the next time at which timers are due, and fires them. With none by `limit`, it returns false. */
  fireNext(limit = Infinity): boolean {
    for (let time = this.times.at(-1); time !== undefined && time <= limit; time = this.times.at(-1)) {
      const due = this.timers.get(time)!;
      this.times.pop();
      this.timers.delete(time);
      if (due.size === 0) continue;
      this.moveTo(time);
      for (const timer of due) {
        due.delete(timer);
        timer.callback();
      }
      return true;
    }
    return false;
  }

  moveTo(time: number): void {
    this.time = Math.max(this.time, time);
  }

  private dueAt(time: number): Set<Timer> {
    const known = this.timers.get(time);
    if (known) return known;
    const due = new Set<Timer>();
    this.timers.set(time, due);
    this.times.splice(this.times.findLastIndex((other) => other > time) + 1, 0, time);
    return due;
  }
}
