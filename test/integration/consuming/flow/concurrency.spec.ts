import { expect, it } from 'vitest';
import { latch, range, sorted, startJobs, startJobsBehindProxy } from '../jobs-app.js';
import { unique } from '../../../support/index.js';
import { overlap } from './concurrency-counter.js';

it('runs that many handlers, holds prefetch, and leaves the rest in the broker', async () => {
  const { consumers, send, status, broker, expectLeft } = await startJobs({ prefetch: 10, concurrency: 3 });
  const { opened, open } = latch();
  const calls = overlap();
  const done: number[] = [];
  await send(...range(50));

  await consumers.subscribe('jobs', (job: number) => calls.during(() => opened.then(() => done.push(job))));

  await expect.poll(status).toMatchObject({ running: 3, waiting: 7, breaker: undefined });
  expect(await broker.count(unique('jobs'))).toBe(40);
  open();
  await expect.poll(() => sorted(done)).toEqual(range(50));
  expect(calls.most).toBe(3);
  await expect.poll(status).toMatchObject({ running: 0, waiting: 0 });
  await expectLeft({});
});

it('counts handlers from before a reconnect, and never starts what waited with them', async () => {
  const { consumers, send, status, reconnect, expectLeft } = await startJobsBehindProxy({ concurrency: 2 });
  const { opened, open } = latch();
  const started: number[] = [];
  await consumers.subscribe('jobs', (job: number) => (started.push(job), opened));
  await send(...range(5));
  await expect.poll(status).toMatchObject({ running: 2, waiting: 3 });

  await reconnect();

  await expect.poll(status).toMatchObject({ running: 2, waiting: 5 });
  expect(started).toEqual([0, 1]);
  open();
  await expect.poll(() => started).toEqual([0, 1, ...range(5)]);
  await expectLeft({});
});

it('finishes running handlers at shutdown, and returns the rest in order', async () => {
  const { consumers, send, status, close, broker } = await startJobs({ concurrency: 2 });
  const { opened, open } = latch();
  const done: number[] = [];
  await consumers.subscribe('jobs', (job: number) => opened.then(() => done.push(job)));
  await send(...range(5));
  await expect.poll(status).toMatchObject({ running: 2, waiting: 3 });

  const closed = close();
  await expect.poll(status).toMatchObject({ state: 'stopped', waiting: 0 });
  open();
  await closed;

  expect(done).toEqual([0, 1]);
  expect((await broker.takeMany(unique('jobs'), 3)).map(({ json }) => json)).toEqual([2, 3, 4]);
  expect(await broker.count(unique('jobs'))).toBe(0);
});
