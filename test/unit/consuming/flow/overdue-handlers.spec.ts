import { MemoryBroker } from 'nestjs-warren/testing';
import { describe, expect, it } from 'vitest';
import type { ConsumeMiddleware } from '../../../../src/consuming/handlers/handler.js';
import { deferred } from '../../../../src/util/async.js';
import { range } from '../../../support/values.js';
import { fakeConsumer } from '../fake-consumer.js';
import { byLetter, memoryJobs, never } from './memory-jobs.js';

/** Its handler does not return from the first job, until `finish` is called. */
async function stuckOn(first: string, queue = {}, options = {}) {
  const jobs = await memoryJobs({ timeout: 200, retry: false, ...queue });
  const { promise, resolve: finish } = deferred();
  const started: string[] = [];
  const listener = (job: string) => started.push(job) === 1 && promise;
  const subscribe = () => jobs.consumers.subscribe('jobs', listener, options);
  const subscription = await subscribe();
  await jobs.send(first);
  await jobs.advance(1000);
  return { ...jobs, started, finish, subscribe, subscription };
}

describe('a handler that outlives its timeout', () => {
  type Jobs = Awaited<ReturnType<typeof stuckOn>>;

  it.each<[string, (jobs: Jobs) => Promise<unknown>]>([
    ['pause and resume', ({ consumers }) => consumers.pause('jobs').then(() => consumers.resume('jobs'))],
    ['drain and resume', ({ consumers }) => consumers.drain().then(() => consumers.resume('jobs'))],
    [
      'unsubscribe and subscribe',
      ({ subscription, subscribe }) => subscription.unsubscribe().then(subscribe),
    ],
  ])('does not hold up %s', async (_, restart) => {
    const jobs = await stuckOn('stuck');

    await Promise.all([restart(jobs), jobs.advance(1000)]);
    await jobs.send('next');

    expect([jobs.status().state, jobs.started, jobs.parked()]).toEqual([
      'running',
      ['stuck', 'next'],
      ['stuck'],
    ]);
  });

  it('does not hold up shutdown', async () => {
    const { broker, close } = await stuckOn('stuck');
    const before = broker.now();

    await close();

    expect(broker.now() - before).toBeLessThan(1000);
  });

  it('stalls the consumer while it has the only slot, which it loses after a minute', async () => {
    const { send, advance, status, health, started, eventsOf, warnings } = await stuckOn('stuck', {
      concurrency: 1,
    });
    await advance('5s');
    expect(health()).toBe('up');

    await send('next');
    await advance('50s');
    const reason = expect.stringMatching(/every concurrency slot .* timeout/);
    expect([status(), health()]).toMatchObject([{ state: 'stalled', reason }, 'down']);
    expect(eventsOf('consumer.stalled')).toMatchObject([{ queue: 'jobs', reason }]);

    await advance('10s');
    expect([started, health(), status().reason]).toEqual([['stuck', 'next'], 'up', undefined]);
    expect(eventsOf('consumer.started')).toHaveLength(2);
    expect(warnings()).toEqual([expect.stringMatching(/listener is still running .*"id-stuck".*ctx.signal/)]);
  });

  it('loses its slot while its message waits for a retry in place', async () => {
    const { broker, consume, send, advance, status } = fakeConsumer({
      concurrency: 1,
      timeout: 200,
      retry: { delays: ['10m'] },
    });
    broker.publish = () => Promise.reject(new Error('No copy is accepted'));
    const started: string[] = [];
    await consume((job) => started.push(job) === 1 && never());

    send('stuck', 'next');
    await advance(5000);
    expect(status()).toMatchObject({
      state: 'stalled',
      reason: expect.stringMatching(/every concurrency slot/),
    });

    await advance(60_000);
    expect([started, status().state]).toEqual([['stuck', 'next'], 'running']);
  });

  it('keeps its order key through a reconnect and a pause, and stalls the consumer until it ends', async () => {
    const { send, advance, status, started, finish, broker, consumers } = await stuckOn('a1', {}, byLetter);
    await send('a2', 'a3', 'b1');
    broker.dropConnections();
    await advance('10s');
    await consumers.pause('jobs');
    await Promise.all([consumers.resume('jobs'), advance('10m')]);
    expect(status()).toMatchObject({ state: 'stalled', reason: expect.stringMatching(/order key.*"id-a1"/) });
    expect(started).toEqual(['a1', 'b1']);

    finish();
    await advance('2s');

    expect([status().state, started]).toEqual(['running', ['a1', 'b1', 'a2', 'a3']]);
  });

  it('does not stall a consumer whose other keys go on', async () => {
    const { send, advance, eventsOf } = await stuckOn('a1', {}, byLetter);

    for (const job of ['a2', ...range(20).map((index) => `b${index}`)]) {
      await send(job);
      await advance(300);
    }

    expect(eventsOf('consumer.stalled')).toEqual([]);
  });
});

describe('a batch', () => {
  it('whose handler never returns runs its messages again, each alone', async () => {
    const { consumers, send, advance, parked } = await memoryJobs({ timeout: 200, retry: false });
    const calls: number[][] = [];
    await consumers.subscribe<number>('jobs', (jobs) => (calls.push(jobs), jobs.includes(1) && never()), {
      batch: { size: 3, wait: '1s' },
    });

    await send(0, 1, 2);
    await advance('1s');

    expect([calls, parked()]).toEqual([[[0, 1, 2], [0], [1], [2]], [1]]);
  });

  it('whose handler never returns keeps no order key of a message that it was not given', async () => {
    const broker = new MemoryBroker({ patience: 1 });
    const delaysB1: ConsumeMiddleware = (ctx, next) =>
      ctx.messageId === 'id-b1' ? broker.sleep(50).then(next) : next();
    const jobs = await memoryJobs(
      { timeout: 200, retry: false },
      { middleware: { consume: [delaysB1] } },
      broker,
    );
    const calls: string[][] = [];
    await jobs.consumers.subscribe<string>('jobs', (batch) => calls.push(batch) === 1 && never(), {
      ...byLetter,
      batch: { size: 2, wait: 10 },
    });

    await jobs.send('a1', 'b1');
    await jobs.advance('5s');

    expect([calls, jobs.parked()]).toEqual([[['a1'], ['b1']], ['a1']]);
  });

  /** Middleware that lets two messages through at a time. */
  function twoPermits() {
    const waiting: (() => void)[] = [];
    let free = 2;
    return async (_: unknown, next: () => Promise<void>) => {
      if (--free < 0) await new Promise<void>((resolve) => waiting.push(resolve));
      await next().finally(() => (free++, waiting.shift()?.()));
    };
  }

  it.each([
    [{}, [100, 100]],
    [{ rateLimit: { max: 1, per: 1000 } }, [100, 1020]],
  ])(
    'starts with the messages that middleware has let through, and the rest follows (%j)',
    async (queue, times) => {
      const jobs = await memoryJobs(queue, { middleware: { consume: [twoPermits()] } });
      const since = jobs.broker.now();
      const calls: number[][] = [];
      const starts: number[] = [];
      await jobs.consumers.subscribe<number>(
        'jobs',
        (batch) => (calls.push(batch), starts.push(jobs.broker.now() - since)),
        { batch: { size: 5, wait: 100 } },
      );

      await jobs.send(...range(5));
      await jobs.advance('5s');

      expect(calls).toEqual([[0, 1], [2, 3], [4]]);
      expect(starts.slice(0, 2)).toEqual(times);
      expect(jobs.status()).toMatchObject({ running: 0, waiting: 0 });
    },
  );
});

it.each([
  ['a rate limit', { rateLimit: { max: 1, per: '1m' } }, () => {}],
  ['busy handlers', { concurrency: 1 }, never],
  ['a retry delay', { retry: { delays: ['10m'] } }, () => Promise.reject(new Error('No luck'))],
] as const)('%s is no stall', async (_, queue, handler) => {
  const { consumers, send, advance, eventsOf, status } = await memoryJobs({ prefetch: 3, ...queue });
  await consumers.subscribe('jobs', handler, byLetter);

  await send('a1', 'a2', 'b1', 'c1', 'a3', 'a4', 'a5', 'a6', 'a7');
  await advance('5m');

  expect([status().waiting > 0, eventsOf('consumer.stalled')]).toEqual([true, []]);
});

it('is stalled while messages whose parked copies are refused fill its prefetch', async () => {
  const full = { maxLength: 1, overflow: 'reject-publish' } as const;
  const { consumers, rabbit, admin, send, advance, status } = await memoryJobs(
    { prefetch: 2, parkIn: 'full' },
    { config: { queues: { full } } },
  );
  await rabbit.send('full', 'filler');
  await consumers.subscribe('jobs', (_, ctx) => ctx.park());

  await send(1);
  await advance('10s');
  expect(status().state).toBe('running');
  await send(2);
  await advance('10s');
  expect(status()).toMatchObject({ state: 'stalled', reason: expect.stringMatching(/copies .*"full"/) });

  await admin.purge('full');
  await advance('10s');
  expect(status().state).toBe('running');
});

it('is stalled while a key that is requeued again and again fills its prefetch', async () => {
  const { consumers, send, advance, status } = await memoryJobs({ prefetch: 2 });
  let isReady = false;
  await consumers.subscribe('jobs', (_, ctx) => isReady || ctx.requeue(), byLetter);

  await send('a1');
  await advance('30s');
  expect(status().state).toBe('running');
  await send('a2', 'b1');
  await advance('2s');
  expect(status()).toMatchObject({ state: 'stalled', reason: expect.stringMatching(/requeueing .*"id-a1"/) });

  isReady = true;
  await advance('3s');
  expect(status()).toMatchObject({ state: 'running', waiting: 0 });
});

it('is stalled while requeued messages whose copies are refused fill its prefetch', async () => {
  const { broker, consume, send, advance, status } = fakeConsumer({ type: 'quorum', prefetch: 1 });
  broker.publish = () => Promise.reject(new Error('No copy is accepted'));
  await consume((_, ctx) => ctx.requeue());

  send('requeued', 'next');
  await advance(30_000);
  expect(status()).toMatchObject({ state: 'stalled', reason: expect.stringMatching(/requeueing/) });

  broker.publish = async (prepared) => broker.route(prepared);
  await advance(5000);
  expect(status().state).toBe('running');
});

it("is stalled behind an overdue handler's key, although another key is requeued again and again", async () => {
  const { consumers, send, advance, status } = await memoryJobs({ timeout: 200, retry: false });
  await consumers.subscribe('jobs', (job: string, ctx) => (job === 'a1' ? ctx.requeue() : never()), byLetter);

  await send('a1', 'b1', 'b2');
  await advance('30s');

  expect(status()).toMatchObject({ state: 'stalled', reason: expect.stringMatching(/order key.*"id-b1"/) });
});
