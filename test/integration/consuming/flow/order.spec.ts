import { expect, it } from 'vitest';
import { fail, latch, range, startJobs, startJobsBehindProxy } from '../jobs-app.js';

/** A job such as `a2` is the second of key `a`. */
const byLetter = { orderBy: (job: string) => job[0] };

it('holds a key back behind its retries and its parking, while other keys go on', async () => {
  const { consumers, send, status, takeParked, expectLeft } = await startJobs({
    retry: { delays: ['10ms', '10ms'] },
  });
  const { opened, open } = latch();
  const runs: string[] = [];
  await consumers.subscribe(
    'jobs',
    async (job: string, { attempt }) => {
      runs.push(`${job}#${attempt}`);
      if (job === 'a1' && attempt === 2) return opened;
      if (job === 'a1' || job === 'a2') fail();
    },
    byLetter,
  );

  await send('a1', 'a2', 'a3', 'b1', 'b2');

  await expect.poll(() => runs.toSorted()).toEqual(['a1#1', 'a1#2', 'b1#1', 'b2#1']);
  await expect.poll(status).toMatchObject({ running: 1, waiting: 2 });
  open();
  expect(await takeParked()).toMatchObject({ json: 'a2', headers: { 'x-warren-attempts': 3 } });
  await expect.poll(() => runs.slice(4)).toEqual(['a2#1', 'a2#2', 'a2#3', 'a3#1']);
  await expectLeft({});
});

it('lets messages without a key pass each other, and parks one whose orderBy throws', async () => {
  const { consumers, send, status, takeParked } = await startJobs();
  const { opened } = latch();
  await consumers.subscribe('jobs', () => opened, { orderBy: (job: { id?: number }) => job.id });

  await send({}, {}, { id: 7 }, { id: '7' }, null);

  expect(await takeParked()).toMatchObject({ json: null, headers: { 'x-warren-reason': 'invalid' } });
  await expect.poll(status).toMatchObject({ running: 3, waiting: 1 });
});

it.each(['classic', 'quorum'] as const)(
  'holds a key through a reconnect in mid-handler (%s)',
  async (type) => {
    const { consumers, send, status, reconnect, expectLeft } = await startJobsBehindProxy({ type });
    const { opened, open } = latch();
    const started: string[] = [];
    await consumers.subscribe('jobs', (job: string) => (started.push(job), opened), byLetter);
    await send('a1', 'a2', 'a3');
    await expect.poll(status).toMatchObject({ running: 1, waiting: 2 });

    await reconnect();

    await expect.poll(status).toMatchObject({ running: 1, waiting: 3 });
    expect(started).toEqual(['a1']);
    open();
    await expect.poll(() => started).toEqual(['a1', 'a1', 'a2', 'a3']);
    await expectLeft({});
  },
);

it.each(['classic', 'quorum'] as const)(
  'keeps the order through the hand-over of a single active consumer at shutdown (%s)',
  async (type) => {
    const queue = { type, singleActiveConsumer: true, prefetch: 6, retry: { delays: ['10m'] } } as const;
    const [active, standby] = [await startJobs(queue), await startJobs(queue)];
    const { opened, open } = latch();
    const done: string[] = [];
    const jobsOf = (key: string) => range(8, 1).map((index) => key + index);
    await active.consumers.subscribe(
      'jobs',
      async (job: string) => {
        if (job === 'b2') fail();
        if (job === 'a2') await opened;
        done.push(job);
      },
      byLetter,
    );
    await standby.consumers.subscribe('jobs', (job: string) => done.push(job), byLetter);
    await active.send(...range(8, 1).flatMap((index) => [`a${index}`, `b${index}`]));
    await expect.poll(active.status).toMatchObject({ running: 1, waiting: 5 });
    await expect.poll(() => active.eventsOf('message.retried')).toHaveLength(1);

    const closed = active.close();
    await expect.poll(active.status).toMatchObject({ state: 'stopped', running: 1, waiting: 0 });
    expect(done).toEqual(['a1', 'b1']);
    open();
    await closed;

    await expect.poll(() => done).toHaveLength(16);
    for (const key of 'ab') expect(done.filter((job) => job.startsWith(key))).toEqual(jobsOf(key));
    await standby.expectLeft({});
  },
);
