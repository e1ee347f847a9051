import { expect, it } from 'vitest';
import { PermanentError, type RabbitContext } from '../../../../src/index.js';
import { fail, range, sorted } from '../../../support/values.js';
import { fakeConsumer } from '../fake-consumer.js';

const breaker = { failures: 3, within: 1000, pause: 5000 };

async function guarded(queue = {}, options = {}) {
  const jobs = fakeConsumer({ breaker, concurrency: 1, ...queue });
  const database = { up: false };
  const starts: number[] = [];
  const stored: number[] = [];
  await jobs.consume((job) => {
    starts.push(jobs.now());
    if (job === 'bad') throw new PermanentError('No such order');
    if (!database.up || job === 'unlucky') fail();
    stored.push(...[job].flat());
  }, options);
  return { ...jobs, database, starts, stored };
}

it('opens only for failures that fall within the window', async () => {
  const { send, advance, status } = await guarded({ retry: false });
  const states = [];

  for (const pause of [600, 600, 300, 0]) {
    send(0);
    await advance(pause);
    states.push(status().breaker);
  }

  expect(states).toEqual(['closed', 'closed', 'closed', 'open']);
});

it('probes with one message after each pause, and lets all go when one succeeds', async () => {
  const { send, advance, database, starts, stored, eventsOf } = await guarded();
  send(...range(5));
  await advance(12_000);

  database.up = true;
  await advance(10_000);

  expect(starts).toEqual([0, 0, 0, 5000, 10_000, ...Array(5).fill(15_000)]);
  expect(sorted(stored)).toEqual(range(5));
  expect([eventsOf('breaker.opened').length, eventsOf('breaker.closed').length]).toEqual([1, 1]);
});

it.each([
  ['plain', {}],
  ['ordered', { orderBy: (job: number) => job % 2 }],
  ['batched', { batch: { size: 4, wait: 10 } }],
])('spends no attempts of a %s backlog on a long outage', async (_, options) => {
  const { send, advance, database, stored, parked } = await guarded({ retry: { delays: [10, 10] } }, options);
  send(...range(30));
  await advance(600_000);

  database.up = true;
  await advance(6000);

  expect(parked).toEqual([]);
  expect(sorted(stored)).toEqual(range(30));
});

it('counts a permanently bad message neither as a failure nor as a probe', async () => {
  const { send, advance, status, database, starts, parked } = await guarded({ retry: false, prefetch: 1 });
  send('bad', 'bad', 'bad');
  await advance();
  expect(status().breaker).toBe('closed');
  send(1, 2, 3, 'bad', 4);
  await advance(4999);

  database.up = true;
  await advance(1);

  expect(starts.slice(6)).toEqual([5000, 5000, 5000]);
  expect(status().breaker).toBe('closed');
  expect(parked.map(({ content }) => JSON.parse(String(content)))).toEqual([
    'bad',
    'bad',
    'bad',
    1,
    2,
    'bad',
  ]);
});

it('parks a message that always fails among good ones, even with failures: 1', async () => {
  const queue = { breaker: { ...breaker, failures: 1 }, retry: { delays: [10, 10] } };
  const { send, advance, database, parked } = await guarded(queue);
  database.up = true;
  send('unlucky');

  for (const job of range(5)) {
    send(job);
    await advance(5000);
  }

  expect(parked.map(({ content }) => String(content))).toEqual(['"unlucky"']);
});

it('starts nothing while a probe runs, and counts its timeout as a failure', async () => {
  const { consume, send, advance, status, wait, now } = fakeConsumer({
    breaker: { ...breaker, failures: 1 },
    timeout: 2000,
  });
  const starts: number[] = [];
  await consume((_, ctx: RabbitContext) => (starts.push(now()) === 1 ? ctx.retry() : wait(3000)));
  send(0);
  await advance();
  send(1, 2);

  await advance(6999);
  expect(status()).toMatchObject({ breaker: 'probing', running: 1, waiting: 2 });
  await advance(5001);

  expect(starts).toEqual([0, 5000, 12_000]);
});

it('keeps its pause across a lost channel', async () => {
  const { send, advance, loseChannel, starts } = await guarded();
  send(...range(5));
  await advance(2000);

  await loseChannel();
  await advance(4000);

  expect(starts).toEqual([0, 0, 0, 5000]);
});

it('holds back what was already waiting for the rate limit, and resumes at that rate', async () => {
  const { send, advance, database, starts } = await guarded({
    concurrency: 20,
    rateLimit: { max: 10, per: 1000 },
  });
  send(...range(4));
  await advance(1000);

  database.up = true;
  await advance(10_000);

  expect(starts).toEqual([0, 102, 204, 5204, 5306, 5408, 5510]);
});

it('gives its messages back at shutdown, and leaves no timer', async () => {
  const { send, advance, consumers, queue, clock } = await guarded();
  send(...range(5));
  await advance(1000);

  await consumers.stop(new AbortController().signal);

  expect(queue.ready).toHaveLength(5);
  expect(clock.fireNext()).toBe(false);
});
