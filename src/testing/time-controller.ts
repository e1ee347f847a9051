import { quote } from '../message/message.js';
import { ignore } from '../util/async.js';
import { type Clock, systemClock } from '../util/clock.js';
import type { IdleTracker } from './idle-tracker.js';
import { VirtualClock } from './virtual-clock.js';

/** Owns the clock of a `MemoryBroker` and its apps, and advances virtual time only while they are idle. */
export class TimeController {
  readonly clock: Clock;
  /** The clock for the simulated queues. Its timers do not keep the process alive, and may fire early. */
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
          virtual: idleTracker.virtualTime,
        }
      : systemClock;
  }

  /** With `realTime`, keeps the process alive as an open socket would, until the returned function is called. */
  keepProcessAlive(): () => void {
    return this.virtual ? ignore : systemClock.after(Infinity, ignore);
  }

  async idle(): Promise<void> {
    this.throwIfInHandler('idle');
    await this.waitUntilIdle(true);
  }

  /** Advances virtual time. Concurrent calls run one after another, so their durations add up. */
  advance(duration: number, waitForHandlers: boolean): Promise<void> {
    const { virtual } = this;
    if (!virtual)
      throw new Error('MemoryBroker: with realTime, time passes by itself and cannot be advanced.');
    this.throwIfInHandler('advance');
    const advanced = this.advancing.then(async () => {
      const end = virtual.now() + duration;
      do await this.waitUntilIdle(waitForHandlers);
      while (virtual.fireNext(end));
      const hasMoved = virtual.now() < end;
      virtual.moveTo(end);
      // The outbox's age and the inbox's retention depend on the time itself, and not on a timer.
      if (hasMoved && this.idleTracker.hasChecks) await this.waitUntilIdle(waitForHandlers);
    });
    this.advancing = advanced.catch(ignore);
    return advanced;
  }

  private async waitUntilIdle(waitForHandlers: boolean): Promise<void> {
    const busy = await this.idleTracker.waitUntilIdle(this.patience, { waitForHandlers });
    if (busy.length === 0) return;
    const queues = busy.filter((each) => each !== this.idleTracker.background).map(({ queue }) => queue);
    if (queues.length === 0) {
      throw new Error(
        `MemoryBroker: the outbox has waited ${this.patience} ms of real time for its database. If the database is ` +
          'slow, raise the patience option. If an open transaction blocks it, end that transaction first.',
      );
    }
    throw new Error(
      `MemoryBroker: a handler of queue ${[...new Set(queues)].map(quote).join(', ')} is still running, and nothing ` +
        `has happened for ${this.patience} ms of real time. If it is slow, raise the patience option. If it waits for ` +
        'a fake timer, for ctx.signal or for the test, use advance(duration, { waitForHandlers: false }).',
    );
  }

  /** Advances virtual time by itself while an app shuts down. It waits `patience` for a hung handler only once. */
  private async runUntil(virtual: VirtualClock, done: Promise<unknown>): Promise<void> {
    let isDone = false;
    const end = (): void => {
      isDone = true;
      this.idleTracker.changed();
    };
    done.then(end, end);
    let patience = this.patience;
    do
      if ((await this.idleTracker.waitUntilIdle(patience, { shouldStop: () => isDone })).length > 0)
        patience = 0;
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
