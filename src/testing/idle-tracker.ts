import { AsyncLocalStorage } from 'node:async_hooks';
import { deferred, ignore } from '../util/async.js';
import type { VirtualTime } from '../util/clock.js';
import { clearTimeout, setImmediate, setTimeout } from './real-timers.js';

/** One message that a handler is processing. */
export interface HandlerRun {
  readonly queueRuns: QueueRuns;
  /** How many of the handler's pending waits only the broker or its clock can end, such as an RPC reply or a sleep. */
  waits: number;
}

/** The messages that one app is processing from one queue. */
export interface QueueRuns {
  readonly queue: string;
  readonly runs: Set<HandlerRun>;
  /** The number of running handler calls. A batch handler processes several messages in one call. */
  calls(): number;
}

/**
 * Detects when the `MemoryBroker` and its apps are idle, so that virtual time can advance. A running handler may be
 * doing real I/O, so it counts as busy unless it is known to be waiting for the broker.
 */
export class IdleTracker {
  /** The polls of the outbox and the schedules. They are tracked like the handlers of one more queue. */
  readonly background: QueueRuns = { queue: '', runs: new Set(), calls: () => Infinity };
  readonly queues = new Set<QueueRuns>([this.background]);
  readonly virtualTime: VirtualTime = {
    track: (work) => this.track(this.background, work),
    beginWait: () => this.beginWait(),
    beforeIdle: (check) => {
      this.checks.add(check);
      return (): void => void this.checks.delete(check);
    },
    checkAgain: () => this.changed(),
  };
  /** Wake the background polls. A commit is invisible to the broker, so they run after anything that may have made one. */
  private readonly checks = new Set<() => void>();
  private needsChecks = false;
  private readonly runs = new AsyncLocalStorage<HandlerRun | undefined>();
  private tasks: (() => void)[] = [];
  private changes = 0;
  private readonly listeners = new Set<() => void>();

  get hasChecks(): boolean {
    return this.checks.size > 0;
  }

  /** The handler run that the calling code belongs to, or undefined outside a handler. */
  get currentRun(): HandlerRun | undefined {
    const run = this.runs.getStore();
    return run?.queueRuns.runs.has(run) ? run : undefined;
  }

  /** Runs `task` in a later turn of the event loop, to simulate a network round trip. Tasks run in order. */
  readonly defer = (task: () => void): void => {
    if (this.tasks.push(task) === 1) setImmediate(() => this.runs.run(undefined, () => this.runTasks()));
  };

  async track<T>(queueRuns: QueueRuns, work: () => Promise<T>): Promise<T> {
    const run = { queueRuns, waits: 0 };
    queueRuns.runs.add(run);
    try {
      return await this.runs.run(run, work);
    } finally {
      queueRuns.runs.delete(run);
      this.changed(queueRuns);
    }
  }

  /** Marks a handler as waiting for the broker, and so not busy, until the returned function is called. */
  beginWait(run = this.currentRun): () => void {
    if (!run) return ignore;
    let isOpen = true;
    run.waits += 1;
    this.changed(run.queueRuns);
    return (): void => {
      if (isOpen) run.waits -= 1;
      isOpen = false;
    };
  }

  waitFor<T>(answer: Promise<T>): Promise<T> {
    const end = this.beginWait();
    answer.then(end, end);
    return answer;
  }

  /**
   * Resolves to an empty list once everything is idle. If work stays busy and nothing happens for `patience` ms of real
   * time, it resolves to that work. Without `waitForHandlers`, only background polls count as work.
   */
  async waitUntilIdle(
    patience: number,
    { waitForHandlers = true, shouldStop = (): boolean => false } = {},
  ): Promise<QueueRuns[]> {
    this.needsChecks = true;
    while (!shouldStop()) {
      const before = this.changes;
      await new Promise<void>((resolve) => setImmediate(resolve));
      if (this.tasks.length > 0 || this.changes !== before) continue;
      const busy = (waitForHandlers ? [...this.queues] : [this.background]).filter(isBusy);
      if (busy.length === 0 && this.runChecks()) continue;
      if (busy.length === 0 || patience === 0 || !(await this.nextChange(patience))) return busy;
    }
    return [];
  }

  /** A poll that merely ends or waits is no reason to poll again, which would never end. */
  changed(source?: QueueRuns): void {
    if (source !== this.background) this.needsChecks = true;
    this.changes += 1;
    for (const listener of this.listeners) listener();
  }

  private runChecks(): boolean {
    if (!this.needsChecks || !this.hasChecks) return false;
    this.needsChecks = false;
    for (const check of this.checks) check();
    return true;
  }

  private runTasks(): void {
    const tasks = this.tasks;
    this.tasks = [];
    for (const task of tasks) task();
    this.changed();
  }

  private nextChange(patience: number): Promise<boolean> {
    const { promise, resolve } = deferred<boolean>();
    const listener = (): void => resolve(true);
    // If the process was blocked, `setImmediate` lets completed I/O run before the wait is declared timed out.
    const timer = setTimeout(() => setImmediate(() => resolve(false)), Math.min(patience, 2 ** 31 - 1));
    this.listeners.add(listener);
    return promise.finally(() => {
      clearTimeout(timer);
      this.listeners.delete(listener);
    });
  }
}

function isBusy(queueRuns: QueueRuns): boolean {
  const waiting = [...queueRuns.runs].filter(({ waits }) => waits > 0).length;
  return queueRuns.runs.size > waiting && queueRuns.calls() > waiting;
}
