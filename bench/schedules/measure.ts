import assert from 'node:assert';
import { randomInt } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { atRate, keepInFlight, scaled, until } from '../load.js';
import { median, percentile, stopwatch } from '../stats.js';
import {
  jobOf,
  jobsOf,
  scatter,
  type Scheduler,
  type Servers,
  sleepUntil,
  type StartScheduler,
} from './scheduler.js';

const LIBRARIES = {
  warren: async (): Promise<StartScheduler> => (await import('./warren.js')).startWarrenScheduler,
  bullmq: async (): Promise<StartScheduler> => (await import('./bullmq.js')).startBullMqScheduler,
};

export const RATE = 500;
const IN_FLIGHT = 10;
const ROUNDS = 3;
const DAY = 86_400_000;

export type Sizes = Readonly<Record<'few' | 'many' | 'calls' | 'steady' | 'burst' | 'idleTime', number>>;

export function sizesOf(scale: number): Sizes {
  return {
    few: scaled(10_000, scale),
    many: scaled(1_000_000, scale),
    calls: scaled(2000, scale),
    steady: scaled(RATE * 10, scale),
    burst: scaled(100_000, scale),
    idleTime: Math.max(scaled(10_000, scale), 1000),
  };
}

/** Milliseconds per call. */
type Costs = Record<'schedule' | 'cancel', number>;

export interface Measured {
  readonly few: Costs;
  readonly many: Costs;
  readonly lateness: Record<'p50' | 'p99', number>;
  /** Milliseconds per job, from their common due time until the last one is handled. */
  readonly burst: number;
  /** Milliseconds that are enough to load the jobs of a burst. */
  readonly lead: number;
  readonly idleRequestsPerSecond: number;
}

export async function measureSchedules(
  run: Servers & Sizes & { library: keyof typeof LIBRARIES },
): Promise<Measured> {
  const lateness = new Map<number, number>();
  const start = await LIBRARIES[run.library]();
  const scheduler = await start(run, ({ id, due }) => {
    assert(!lateness.has(id), `Job ${id} came twice`);
    lateness.set(id, Date.now() - due);
  });
  const handle = async (count: number): Promise<number[]> => {
    await until(() => lateness.size >= count);
    const values = [...lateness.values()];
    lateness.clear();
    assert(percentile(values, 0) >= 0, 'A job came early');
    return values;
  };

  const backlog = new Backlog(scheduler);
  await backlog.growTo(run.few);
  // Without a long warm-up, the small backlog would look slow, and the growth in cost too small.
  await backlog.timeCalls(run.calls);
  const few = await backlog.timeCalls(run.calls);
  const loading = stopwatch();
  await backlog.growTo(run.many);
  const lead = 2000 + Math.ceil((2.5 * loading().milliseconds * run.burst) / run.many);
  const many = await backlog.timeCalls(run.calls);

  const before = scheduler.countRequests();
  await sleep(run.idleTime);
  const idleRequestsPerSecond = ((scheduler.countRequests() - before) * 1000) / run.idleTime;

  // These jobs have negative ids, which the backlog does not use.
  await atRate(RATE, run.steady, (n) =>
    scheduler.schedule(jobOf(-1 - n, Date.now() + randomInt(1000, 3001))),
  );
  const steady = await handle(run.steady);

  const due = Date.now() + lead;
  await scheduler.load(jobsOf(-run.steady - run.burst, -run.steady, () => due));
  await sleepUntil(due);
  const burst = percentile(await handle(run.burst), 100) / run.burst;

  assert.equal(await scheduler.countWaiting(), run.many);
  return {
    few,
    many,
    lateness: { p50: median(steady), p99: percentile(steady, 99) },
    burst,
    lead,
    idleRequestsPerSecond,
  };
}

/** Jobs that are due at scattered times tomorrow. Their ids run from `first` to `end`. */
class Backlog {
  private first = 0;
  private end = 0;
  private readonly tomorrow = Date.now() + DAY;

  constructor(private readonly scheduler: Scheduler) {}

  async growTo(size: number): Promise<void> {
    await this.scheduler.load(jobsOf(this.end, this.first + size, (id) => this.dueOf(id)));
    this.end = this.first + size;
    assert.equal(await this.scheduler.countWaiting(), size);
  }

  /** Each round adds `count` jobs and cancels the `count` oldest. The first round is a warm-up. */
  async timeCalls(count: number): Promise<Costs> {
    const time = async (call: () => Promise<unknown>): Promise<number> => {
      const read = stopwatch();
      await keepInFlight(IN_FLIGHT, count, call);
      return read().milliseconds / count;
    };
    const rounds: Costs[] = [];
    while (rounds.length <= ROUNDS) {
      rounds.push({
        schedule: await time(() => this.scheduler.schedule(jobOf(this.end, this.dueOf(this.end++)))),
        cancel: await time(async () =>
          assert(await this.scheduler.cancel(this.first++), 'No job was waiting'),
        ),
      });
    }
    const middle = (call: keyof Costs): number => median(rounds.slice(1).map((round) => round[call]));
    return { schedule: middle('schedule'), cancel: middle('cancel') };
  }

  private dueOf(id: number): number {
    return this.tomorrow + (scatter(id) % DAY);
  }
}
