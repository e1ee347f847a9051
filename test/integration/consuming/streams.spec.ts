import { expect, it } from 'vitest';
import { unique } from '../../support/index.js';
import { fail, latch, range, sorted, startJobs, startJobsBehindProxy } from './jobs-app.js';

it.each([
  ['first', [0, 1, 2, 3]],
  [1, [1, 2, 3]],
  ['last', [2, 3]],
  ['next', [3]],
] as const)('starts at offset %s', async (offset, expected) => {
  const { consumers, send } = await startJobs({ type: 'stream', offset });
  for (const id of range(3)) await send(id);
  const seen: unknown[] = [];

  await consumers.subscribe('jobs', (id) => seen.push(id));
  await send(3);

  await expect.poll(() => seen).toEqual(expected);
});

it('starts at a time', async () => {
  const writer = await startJobs({ type: 'stream' });
  await writer.send('before');
  const time = Math.ceil((Date.now() + 1) / 1000) * 1000;
  await expect.poll(() => Date.now()).toBeGreaterThan(time + 50);
  await writer.send('after');
  const { consumers } = await startJobs({ type: 'stream', offset: new Date(time).toISOString() });
  const seen: unknown[] = [];

  await consumers.subscribe('jobs', (job) => seen.push(job));

  await expect.poll(() => seen).toEqual(['after']);
});

it('resumes after the last handled offset, on a reconnect in mid-handler and after a pause', async () => {
  const { consumers, send, broker, reconnect } = await startJobsBehindProxy({
    type: 'stream',
    offset: 'first',
  });
  const { opened, open } = latch();
  const seen: number[] = [];
  await consumers.subscribe('jobs', (id: number) => (seen.push(id), id === 3 && opened));
  await send(...range(8));
  await expect.poll(() => seen).toEqual(range(4));

  await reconnect(() => broker.send(unique('jobs'), 8));
  open();
  await expect.poll(() => seen).toEqual(range(9));

  await consumers.pause('jobs');
  await send(9);
  await consumers.resume('jobs');
  await expect.poll(() => seen).toEqual(range(10));
});

it.each(['next', 'last'] as const)(
  'misses nothing in an outage that comes before the first message (%s)',
  async (offset) => {
    const { consumers, broker, reconnect } = await startJobsBehindProxy({ type: 'stream', offset });
    const seen: unknown[] = [];
    await consumers.subscribe('jobs', (id) => seen.push(id));

    await reconnect(async () => {
      for (const id of range(3)) await broker.send(unique('jobs'), id);
    });

    await expect.poll(() => seen).toEqual(range(3));
  },
);

it('retries in place, in order, and goes on after parking', async () => {
  const { consumers, send, takeParked } = await startJobs({
    type: 'stream',
    retry: { delays: ['20ms', '20ms'] },
  });
  const runs: string[] = [];
  await consumers.subscribe('jobs', (job: string, { attempt }) => {
    runs.push(`${job} ${attempt}`);
    if (job === 'bad' || (job === 'flaky' && attempt === 1)) fail();
  });

  await send('flaky', 'bad', 'good');

  await expect.poll(() => runs).toEqual(['flaky 1', 'flaky 2', 'bad 1', 'bad 2', 'bad 3', 'good 1']);
  expect(await takeParked()).toMatchObject({ json: 'bad', headers: { 'x-warren-attempts': 3 } });
});

it('writes no retry into the stream, also for a message without an order key', async () => {
  const { consumers, send } = await startJobs({ type: 'stream', retry: { delays: [0] } });
  const offsets: unknown[] = [];
  await consumers.subscribe(
    'jobs',
    (_, ctx) => {
      const run = offsets.push(ctx.headers['x-stream-offset']);
      if (run === 1) fail();
      if (run === 2) ctx.requeue();
    },
    { orderBy: () => undefined },
  );

  await send('job');

  await expect.poll(() => offsets).toEqual([0, 0, 0]);
});

it('repeats on a reconnect neither what other keys have finished, nor what was parked', async () => {
  const { consumers, rabbit, reconnect, eventsOf, broker } = await startJobsBehindProxy({ type: 'stream' });
  const { opened, open } = latch();
  const seen: number[] = [];
  await consumers.subscribe('jobs', (id: number) => (seen.push(id), id === 0 && opened), {
    routingKey: 'known',
    orderBy: (id: number) => id,
  });
  for (const [id, key] of ['known', 'unknown', 'known'].entries()) await rabbit.publish('events', key, id);
  await expect.poll(() => [seen, eventsOf('message.parked').length]).toEqual([[0, 2], 1]);

  await reconnect();
  open();
  await rabbit.publish('events', 'known', 3);

  await expect.poll(() => sorted(seen)).toEqual([0, 2, 3]);
  await consumers.drain();
  expect(await broker.count(unique('jobs.dlq'))).toBe(1);
});

it('reads a stream that was deleted and recreated from its start', async () => {
  const { consumers, send, broker, eventsOf } = await startJobs({ type: 'stream' });
  const seen: unknown[] = [];
  await consumers.subscribe('jobs', (id) => seen.push(id));
  await send(...range(5));
  await expect.poll(() => seen).toEqual(range(5));

  await broker.deleteQueue(unique('jobs'));
  await expect.poll(() => eventsOf('consumer.started')).toHaveLength(2);
  await send(5, 6);

  await expect.poll(() => seen).toEqual(range(7));
});
