import assert from 'node:assert';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Redis } from '../../tools/redis/launcher.js';
import { payloadsOf } from '../load.js';

export interface Servers {
  readonly brokerUrl: string;
  readonly databaseUrl: string;
  readonly redis: Redis['connection'];
}

export interface Job {
  readonly id: number;
  /** The due time, in milliseconds since the epoch. */
  readonly due: number;
  readonly note: string;
}

/** The work that both libraries are given. */
export interface Scheduler {
  /** Resolves once the job is stored. */
  schedule(job: Job): Promise<unknown>;
  /** Resolves to whether the job was waiting. */
  cancel(id: number): Promise<boolean>;
  /** Stores many jobs in the quickest way. This is never timed. */
  load(jobs: Iterable<Job>): Promise<void>;
  countWaiting(): Promise<number>;
  /** How many requests the library has sent to PostgreSQL or Redis so far. */
  countRequests(): number;
}

export type StartScheduler = (servers: Servers, handler: (job: Job) => void) => Promise<Scheduler>;

const { note } = payloadsOf(230)(0);

/** Creates a job whose JSON is about 250 bytes long. */
export function jobOf(id: number, due: number): Job {
  return { id, due, note };
}

/** The jobs with ids from `first` up to, but not including, `end`. */
export function* jobsOf(first: number, end: number, dueOf: (id: number) => number): Generator<Job> {
  for (let id = first; id < end; id++) yield jobOf(id, dueOf(id));
}

export async function sleepUntil(due: number): Promise<void> {
  assert(Date.now() < due, 'The jobs fell due while they were still being loaded');
  while (Date.now() <= due) await sleep(due - Date.now() + 1);
}

/** Scatters consecutive numbers, so that new ids land all over an index, as the ids of real orders do. */
export function scatter(id: number): number {
  return Math.imul(id, 0x9e3779b1) >>> 0;
}

export function scheduleIdOf(id: number): string {
  return `release-${scatter(id)}`;
}

export function* inChunks<T>(items: Iterable<T>, size: number): Generator<T[]> {
  let chunk: T[] = [];
  for (const item of items) {
    if (chunk.push(item) < size) continue;
    yield chunk;
    chunk = [];
  }
  if (chunk.length > 0) yield chunk;
}
