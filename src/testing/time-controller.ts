import { type Clock, systemClock } from '../util/clock.js';
import { quote } from '../message/message.js';
import { ignore } from '../util/async.js';
import type { IdleTracker } from './idle-tracker.js';
import { VirtualClock } from './virtual-clock.js';

/** Keeps the time of a broker and its apps, and lets it pass only while nothing else can happen. */
export class TimeController {
  /** For the apps. */
  readonly clock: Clock;
  /** For the queues, whose timers must not keep a process alive. They may fire early. */
  readonly brokerClock: Clock;
  private readonly virtual: VirtualClock | undefined;
  private advancing: Promise<void> = Promise.resolve();

  constructor(
    private readonly idleTracker: IdleTracker,
    realTime: boolean,
    private readonly patience: number,
  ) {
    const virtual = (this.virtual = realTime ? undefined : new VirtualClock(idleTracker.defer));
    this.brokerClock = virtual ?? { ...systemClock, after: unrefAfter };
    this.clock = virtual
      ? {
          now: (): number => virtual.now(),
          monotonic: (): number => virtual.monotonic(),
          after: (delay, callback): (() => void) => virtual.after(delay, callback),
          runUntil: (done): void => void this.runUntil(virtual, done),
        }
      : systemClock;
  }

  /** In real time, a connected app keeps its process running, as with a socket. Returns the function that ends this. */
  keepProcessAlive(): () => void {
    return this.virtual ? ignore : systemClock.after(Infinity, ignore);
  }

  async idle(): Promise<void> {
    this.throwIfInHandler('idle');
    await this.waitUntilIdle(true);
  }

  /** Calls that overlap take their turns, so their durations add up. */
  advance(duration: number, waitForHandlers: boolean): Promise<void> {
    const { virtual } = this;
    if (!virtual)
      throw new Error('MemoryBroker: with realTime, time passes by itself and cannot be advanced.');
    this.throwIfInHandler('advance');
    const advanced = this.advancing.then(async () => {
      const end = virtual.now() + duration;
      do await this.waitUntilIdle(waitForHandlers);
      while (virtual.fireNext(end));
      virtual.moveTo(end);
    });
    this.advancing = advanced.catch(ignore);
    return advanced;
  }

  private async waitUntilIdle(waitForHandlers: boolean): Promise<void> {
    const busy = await this.idleTracker.waitUntilIdle(waitForHandlers ? this.patience : 0);
    if (busy.length === 0 || !waitForHandlers) return;
    throw new Error(
      `MemoryBroker: a handler of queue ${[...new Set(busy)].map(quote).join(', ')} is still running, and nothing ` +
        `has happened for ${this.patience} ms of real time. If it is slow, raise the patience option. If it waits for ` +
        'a fake timer, for ctx.signal or for the test, use advance(duration, { waitForHandlers: false }).',
    );
  }

  /** Nobody is left to advance time for an app that shuts down. A handler that hangs is waited for only once. */
  private async runUntil(virtual: VirtualClock, done: Promise<unknown>): Promise<void> {
    let isDone = false;
    const end = (): void => {
      isDone = true;
      this.idleTracker.changed();
    };
    done.then(end, end);
    let patience = this.patience;
    do if ((await this.idleTracker.waitUntilIdle(patience, () => isDone)).length > 0) patience = 0;
    while (!isDone && virtual.fireNext());
  }

  private throwIfInHandler(method: string): void {
    if (!this.idleTracker.currentRun) return;
    throw new Error(
      `MemoryBroker: a handler cannot call ${method}(), which waits for handlers. Use sleep().`,
    );
  }
}

function unrefAfter(delay: number, callback: () => void): () => void {
  const timer = setTimeout(callback, Math.min(delay, 2 ** 31 - 1)).unref();
  return (): void => clearTimeout(timer);
}
