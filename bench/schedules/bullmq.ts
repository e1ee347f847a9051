import { type JobsOptions, Queue, Worker } from 'bullmq';
import { Redis } from 'ioredis';
import { PREFETCH } from '../libraries/library.js';
import { inChunks, type Job, scheduleIdOf, type Scheduler, type Servers } from './scheduler.js';

export async function startBullMqScheduler(
  servers: Servers,
  handler: (job: Job) => void,
): Promise<Scheduler> {
  let requests = 0;
  // The worker opens its second connection with `duplicate()`.
  class CountingRedis extends Redis {
    override sendCommand(...args: Parameters<Redis['sendCommand']>): unknown {
      requests++;
      return super.sendCommand(...args);
    }

    override duplicate(options: object = {}): never {
      return new CountingRedis({ ...servers.redis, maxRetriesPerRequest: null, ...options }) as never;
    }
  }
  const connect = (): Redis => new CountingRedis({ ...servers.redis, maxRetriesPerRequest: null });
  const queue = new Queue('scheduled', { connection: connect() });
  const worker = new Worker<Job>('scheduled', async ({ data }) => handler(data), {
    connection: connect(),
    concurrency: PREFETCH,
  });
  await Promise.all([queue.waitUntilReady(), worker.waitUntilReady()]);

  const optionsOf = ({ id, due }: Job): JobsOptions => {
    const timestamp = Date.now();
    return {
      jobId: scheduleIdOf(id),
      timestamp,
      delay: Math.max(due - timestamp, 1),
      removeOnComplete: true,
    };
  };
  return {
    schedule: (job) => queue.add('job', job, optionsOf(job)),
    cancel: async (id) => (await queue.remove(scheduleIdOf(id))) === 1,
    async load(jobs: Iterable<Job>): Promise<void> {
      for (const chunk of inChunks(jobs, 2000))
        await queue.addBulk(chunk.map((data) => ({ name: 'job', data, opts: optionsOf(data) })));
    },
    countWaiting: () => queue.getDelayedCount(),
    countRequests: () => requests,
  };
}
