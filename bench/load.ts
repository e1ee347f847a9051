import { setTimeout as sleep } from 'node:timers/promises';

export interface Payload {
  readonly id: number;
  readonly note: string;
}

/** Returns a factory for numbered payloads whose JSON is about `bytes` long. */
export function payloadsOf(bytes: number): (id: number) => Payload {
  const note = 'x'.repeat(bytes - JSON.stringify({ id: 10_000, note: '' }).length);
  return (id) => ({ id, note });
}

/** Runs `count` jobs, numbered from 0, with `inFlight` of them under way at any time. */
export async function keepInFlight(
  inFlight: number,
  count: number,
  job: (index: number) => Promise<unknown>,
): Promise<void> {
  let next = 0;
  const worker = async (): Promise<void> => {
    while (next < count) await job(next++);
  };
  await Promise.all(Array.from({ length: inFlight }, worker));
}

/** Starts `count` jobs at an even rate, however long they take. */
export async function atRate(
  perSecond: number,
  count: number,
  job: (index: number) => Promise<unknown>,
): Promise<void> {
  const start = performance.now();
  const jobs: Promise<unknown>[] = [];
  while (jobs.length < count) {
    const due = Math.min(((performance.now() - start) * perSecond) / 1000, count);
    while (jobs.length < due) jobs.push(job(jobs.length));
    await sleep(2);
  }
  await Promise.all(jobs);
}

export async function until(condition: () => boolean | Promise<boolean>): Promise<void> {
  while (!(await condition())) await sleep(20);
}

/** Scales a workload size for this run. `scale` is 1 for the full benchmark, and smaller with `--brief`. */
export function scaled(full: number, scale: number): number {
  return Math.ceil(full * scale);
}
