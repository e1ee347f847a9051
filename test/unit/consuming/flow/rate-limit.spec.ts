import { expect, it } from 'vitest';
import { fail, gaps, range } from '../../../support/values.js';
import { fakeConsumer } from '../fake-consumer.js';

async function limited(max: number, per: number, queue = {}) {
  const jobs = fakeConsumer({ rateLimit: { max, per }, ...queue });
  const starts: number[] = [];
  await jobs.consume(() => starts.push(jobs.now()));
  return { ...jobs, starts };
}

it.each([
  { max: 1, per: 60_000, late: 0 },
  { max: 10, per: 1000, late: 0 },
  { max: 50, per: 1000, late: 6 },
  { max: 7, per: 300, late: 6 },
  { max: 2000, per: 1000, late: 6 },
])(
  'starts at most $max, and 90% of that, in $per ms, with timers $late ms late',
  async ({ max, per, late }) => {
    const { clock, send, advance, starts } = await limited(max, per);
    const after = clock.after.bind(clock);
    clock.after = (delay, callback) => after(delay + late, callback);

    send(...range(max * 5));
    await advance(per * 4);

    expect(Math.min(...gaps(starts, max))).toBeGreaterThan(per);
    expect(starts.length).toBeGreaterThanOrEqual(max * 4 * 0.9);
  },
);

it('spreads the starts evenly, and does not burst after being idle', async () => {
  const { send, advance, starts } = await limited(10, 1000);

  send(...range(3));
  await advance(60_000);
  send(...range(3));
  await advance(1000);

  expect(starts).toEqual([0, 102, 204, 60_000, 60_102, 60_204]);
});

it('does not burst when slow handlers end together', async () => {
  const { consume, send, advance, wait, now } = fakeConsumer({
    rateLimit: { max: 10, per: 1000 },
    concurrency: 3,
  });
  const starts: number[] = [];
  await consume(() => (starts.push(now()), wait(Math.max(5000 - now(), 1))));

  send(...range(6));
  await advance(10_000);

  expect(starts).toEqual([0, 102, 204, 5000, 5102, 5204]);
});

it.each([
  ['through the broker', {}],
  ['in place', { orderBy: () => 'key' }],
])('counts a retry %s as a start', async (_, options) => {
  const { consume, send, advance, now } = fakeConsumer({
    rateLimit: { max: 1, per: 1000 },
    retry: { delays: [0, 0] },
  });
  const starts: number[] = [];
  await consume(() => (starts.push(now()), fail()), options);

  send('job');
  await advance(10_000);

  expect(starts).toEqual([0, 1020, 2040]);
});

it('neither resets at a lost channel, nor counts the messages lost with it', async () => {
  const { send, advance, starts, loseChannel } = await limited(1, 1000);
  send(...range(3));
  await advance(10);

  await loseChannel();
  await advance(10_000);

  expect(starts).toEqual([0, 1020, 2040]);
});

it('leaves all but prefetch in the broker, and requeues the waiting messages at once at shutdown', async () => {
  const { send, advance, status, queue, consumers, clock } = await limited(1, 60_000, { prefetch: 5 });
  send(...range(100));
  await advance();
  expect([status().waiting, queue.ready.length]).toEqual([5, 94]);

  await Promise.all([consumers.stop(new AbortController().signal), advance(100)]);

  expect(queue.ready).toHaveLength(99);
  expect(clock.fireNext()).toBe(false);
});
