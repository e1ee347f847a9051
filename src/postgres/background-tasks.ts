import type { Clock } from '../util/clock.js';
import { type Poll, PollingTask } from './polling-task.js';

interface TaskOptions {
  /** The task polls one last time at shutdown. */
  readonly hasFinalPoll?: boolean;
  /** Under a `MemoryBroker`, whether `idle()` should run the task, to find what was committed since its last poll. */
  readonly runsBeforeIdle?: () => boolean;
}

/** Runs a feature's database polls, and combines their failures into one state. */
export class BackgroundTasks {
  /** The error message of the first task that is failing, or undefined if none is. */
  failure: string | undefined;
  private readonly tasks = new Map<PollingTask, TaskOptions>();
  private stopWatchingIdle: (() => void) | undefined;

  /** `onChange` is called once when an outage begins and once when it ends, however many tasks fail during it. */
  constructor(
    private readonly clock: Clock,
    private readonly onChange: (failure: string | undefined) => void,
  ) {}

  add(poll: Poll, options: TaskOptions = {}): PollingTask {
    const { virtual } = this.clock;
    const tracked: Poll = virtual ? (...args) => virtual.track(() => poll(...args)) : poll;
    const task = new PollingTask(tracked, () => this.updateFailure(), this.clock);
    this.tasks.set(task, options);
    return task;
  }

  start(): void {
    for (const task of this.tasks.keys()) task.start();
    this.stopWatchingIdle ??= this.clock.virtual?.beforeIdle(() => {
      for (const [task, { runsBeforeIdle }] of this.tasks) if (runsBeforeIdle?.()) task.wake();
    });
  }

  async stop(deadline: AbortSignal): Promise<void> {
    this.stopWatchingIdle?.();
    const stopped = Promise.all(
      Array.from(this.tasks, ([task, { hasFinalPoll }]) =>
        hasFinalPoll ? task.stopAfterFinalPoll(deadline) : task.stop(deadline),
      ),
    );
    this.clock.runUntil?.(stopped);
    await stopped;
  }

  private updateFailure(): void {
    const wasUp = this.failure === undefined;
    this.failure = [...this.tasks.keys()].find(({ failure }) => failure !== undefined)?.failure;
    if (wasUp !== (this.failure === undefined)) this.onChange(this.failure);
  }
}
