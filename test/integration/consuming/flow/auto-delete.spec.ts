import { expect, it } from 'vitest';
import { latch, range, startJobs } from '../jobs-app.js';

it.each([
  ['plain', {}],
  ['ordered', { orderBy: () => 'key' }],
])('keeps an auto-delete queue and its %s messages from drain to resume', async (_, options) => {
  const { consumers, send, status } = await startJobs({ autoDelete: true, prefetch: 3, concurrency: 1 });
  const { opened, open } = latch();
  const seen: number[] = [];
  await consumers.subscribe('jobs', (job: number) => (seen.push(job), opened), options);
  await send(...range(10));
  await expect.poll(status).toMatchObject({ running: 1, waiting: 2 });

  const drained = consumers.drain();
  open();
  await drained;
  await send(10);
  expect([seen, status()?.state]).toEqual([[0], 'paused']);

  await consumers.resume('jobs');
  await expect.poll(() => seen).toEqual(range(11));
  expect(status()?.state).toBe('running');
});

it('runs a message of an auto-delete queue again that drain gave up on', async () => {
  const { consumers, send, status } = await startJobs(
    { autoDelete: true },
    { config: { shutdown: { timeout: '100ms' } } },
  );
  const { opened } = latch();
  const signals: AbortSignal[] = [];
  await consumers.subscribe('jobs', (_, { signal }) => signals.push(signal) === 1 && opened);
  await send('job');
  await expect.poll(status).toMatchObject({ running: 1 });

  await consumers.drain();
  await consumers.resume('jobs');

  await expect.poll(() => signals.map(({ aborted }) => aborted)).toEqual([true, false]);
});
