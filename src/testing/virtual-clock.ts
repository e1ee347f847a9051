import type { Clock } from '../util/clock.js';

interface Timer {
  readonly callback: () => void;
}

/** A clock that only moves when it is advanced. Timers that are due at the same time fire in the order they were set. */
export class VirtualClock implements Clock {
  private time = Date.now();
  private readonly timers = new Map<number, Set<Timer>>();
  /** The due times in `timers`, sorted with the earliest last. */
  private readonly times: number[] = [];

  /** `defer` schedules timers with no delay, which fire without the clock being advanced. */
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

  /** Advances to the next due time and fires its timers. Returns false if no timer is due by `limit`. */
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
