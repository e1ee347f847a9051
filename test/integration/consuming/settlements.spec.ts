import { Injectable } from '@nestjs/common';
import { type RabbitContext, Subscribe } from 'nestjs-warren';
import { describe, expect, it } from 'vitest';
import { unique } from '../../support/index.js';
import { fail, latch, range, startJobs } from './jobs-app.js';

describe('ack modes', () => {
  it('auto: acks once the handler has resolved, and not before', async () => {
    const { consumers, send, status, expectLeft } = await startJobs({ prefetch: 1 });
    const { opened, open } = latch();
    const started: unknown[] = [];
    await consumers.subscribe('jobs', (job) => (started.push(job), opened));

    await send('a', 'b');
    await expect.poll(status).toMatchObject({ running: 1, waiting: 0 });
    expect(started).toEqual(['a']);
    open();

    await expect.poll(() => started).toEqual(['a', 'b']);
    await expectLeft({});
  });

  it('manual: a decorator chooses it, and the message is held until ctx.ack()', async () => {
    const contexts: RabbitContext[] = [];
    @Injectable()
    class Handlers {
      @Subscribe('jobs', { ack: 'manual' })
      take(_: unknown, ctx: RabbitContext) {
        contexts.push(ctx);
      }
    }
    const { send, expectLeft } = await startJobs(
      {},
      { providers: [Handlers], config: { shutdown: { timeout: '300ms' } } },
    );

    await send('acked later', 'never acked');
    await expect.poll(() => contexts).toHaveLength(2);
    contexts[0]!.ack();

    await expectLeft({ queued: 1 });
  });

  it("auto: a decorator overrides the queue's manual mode", async () => {
    const { consumers, send, expectLeft } = await startJobs({ ack: 'manual', prefetch: 1 });
    const seen: unknown[] = [];
    await consumers.subscribe('jobs', (job) => seen.push(job), { ack: 'auto' });

    await send(1, 2);

    await expect.poll(() => seen).toEqual([1, 2]);
    await expectLeft({});
  });

  it('manual: a delivery that is never settled is parked at the timeout, naming the handler', async () => {
    const { consumers, send, takeParked } = await startJobs({ ack: 'manual', timeout: '100ms' });
    await consumers.subscribe('jobs', function forgetful() {});

    await send('job');

    expect((await takeParked()).headers).toMatchObject({
      'x-warren-reason': 'unsettled',
      'x-exception-message': 'forgetful did not settle its message within the timeout of 100 ms',
    });
  });

  it('none: the broker forgets messages as it sends them, without a limit', async () => {
    const { consumers, send, status, expectLeft } = await startJobs(
      { ack: 'none' },
      { config: { shutdown: { timeout: '100ms' } } },
    );
    const { opened } = latch();
    await consumers.subscribe('jobs', () => opened);

    await send(...range(50));

    await expect.poll(status).toMatchObject({ running: 50 });
    await expectLeft({});
  });

  it('none: a failure is still retried and parked, and ctx.requeue() sends a copy', async () => {
    const { consumers, send, takeParked } = await startJobs({ ack: 'none', retry: { delays: [0] } });
    const attempts: number[] = [];
    await consumers.subscribe('jobs', (_, ctx) =>
      attempts.push(ctx.attempt) === 1 ? ctx.requeue() : fail(),
    );

    await send('job');

    expect((await takeParked()).json).toBe('job');
    expect(attempts).toEqual([1, 1, 2]);
  });
});

describe('settlements', () => {
  it('retry(delay) waits that long, uses up an attempt, and parks after the last', async () => {
    const { consumers, send, takeParked } = await startJobs({ retry: { delays: ['1h'] } });
    const times: number[] = [];
    await consumers.subscribe('jobs', (_, ctx) => (times.push(Date.now()), ctx.retry('200ms')));

    await send('job');

    expect((await takeParked()).headers).toMatchObject({
      'x-warren-attempts': 2,
      'x-warren-reason': 'exhausted',
    });
    expect(times[1]! - times[0]!).toBeGreaterThanOrEqual(199);
  });

  it.each(['classic', 'quorum'] as const)('requeue() is paced and uses no attempt (%s)', async (type) => {
    const { consumers, send, expectLeft } = await startJobs({ type, retry: false });
    const runs: [attempt: number, redelivered: boolean][] = [];
    const times: number[] = [];
    await consumers.subscribe('jobs', (_, ctx) => {
      times.push(performance.now());
      if (runs.push([ctx.attempt, ctx.redelivered]) < 3) ctx.requeue();
    });

    await send('job');

    await expect.poll(() => runs).toHaveLength(3);
    expect(runs).toEqual([
      [1, false],
      [1, true],
      [1, true],
    ]);
    expect(times[2]! - times[0]!).toBeGreaterThan(140);
    await expectLeft({});
  });

  it("reject() hands the message to the queue's deadLetter", async () => {
    const { consumers, send, broker, expectLeft } = await startJobs(
      { deadLetter: { exchange: '', routingKey: 'rejects' } },
      { config: { queues: { rejects: {} } } },
    );
    await consumers.subscribe('jobs', (_, ctx) => ctx.reject());

    await send('job');

    expect((await broker.take(unique('rejects'))).headers['x-first-death-reason']).toBe('rejected');
    await expectLeft({});
  });

  it.each([
    ['reject() without a deadLetter', (ctx: RabbitContext) => ctx.reject(), 'rejected'],
    ['park()', (ctx: RabbitContext) => ctx.park(), 'requested'],
    ['park(reason)', (ctx: RabbitContext) => ctx.park('looks like fraud'), 'looks like fraud'],
  ])('%s parks at once', async (_, settle, reason) => {
    const { consumers, send, takeParked, expectLeft } = await startJobs();
    await consumers.subscribe('jobs', (_, ctx) => settle(ctx));

    await send('job');

    expect((await takeParked()).headers).toMatchObject({ 'x-warren-reason': reason, 'x-warren-attempts': 1 });
    await expectLeft({});
  });

  it('the first settlement wins over later ones and over a throw, and the channel lives', async () => {
    const { consumers, send, takeParked, eventsOf, logs, expectLeft } = await startJobs({ prefetch: 1 });
    const seen: string[] = [];
    await consumers.subscribe('jobs', function undecided(first: 'ack' | 'park', ctx) {
      seen.push(first);
      for (const settlement of [first, 'ack', 'retry', 'requeue', 'reject', 'park'] as const)
        ctx[settlement]();
      fail();
    });

    await send('ack', 'park');

    expect((await takeParked()).json).toBe('park');
    expect(eventsOf('consumer.lost')).toEqual([]);
    await expectLeft({});
    expect(seen).toEqual(['ack', 'park']);
    expect(logs.join('\n')).toContain('undecided threw after it settled: The database is down');
  });
});
