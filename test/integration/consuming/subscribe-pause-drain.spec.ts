import { describe, expect, it } from 'vitest';
import { unique } from '../../support/index.js';
import { fail, latch, range, sorted, startJobs, startJobsBehindProxy } from './jobs-app.js';

describe('subscribe and unsubscribe', () => {
  it('consumes from subscribe to unsubscribe, and again after that', async () => {
    const { consumers, send, broker, status } = await startJobs();
    const seen: unknown[] = [];
    const subscription = await consumers.subscribe('jobs', (job) => seen.push(job));
    await send(1);
    await expect.poll(() => seen).toEqual([1]);

    await subscription.unsubscribe();
    await subscription.unsubscribe();
    await send(2);
    expect(await broker.consumers(unique('jobs'))).toBe(0);
    expect(await broker.count(unique('jobs'))).toBe(1);
    expect(status()).toBeUndefined();

    await consumers.subscribe('jobs', (job) => seen.push(`again ${String(job)}`));
    await expect.poll(() => seen).toEqual([1, 'again 2']);
  });

  it('gives a removed listener none of the messages that were waiting for it', async () => {
    const { consumers, rabbit, status } = await startJobs({ concurrency: 1 });
    const { opened, open } = latch();
    const seen: string[] = [];
    await consumers.subscribe('jobs', (id: number) => seen.push(`general ${id}`));
    const special = await consumers.subscribe('jobs', (id: number) => (seen.push(`special ${id}`), opened), {
      routingKey: 'special',
    });
    for (const id of range(3)) await rabbit.publish('events', 'special', id);
    await expect.poll(status).toMatchObject({ running: 1, waiting: 2 });

    await special.unsubscribe();
    open();

    await expect.poll(() => seen).toEqual(['special 0', 'general 1', 'general 2']);
  });

  it('parks nothing when the last listener leaves a singleActiveConsumer queue in mid-handler', async () => {
    const { consumers, send, status, broker, expectLeft } = await startJobs({
      singleActiveConsumer: true,
      prefetch: 2,
    });
    const latches = [latch(), latch()];
    const subscription = await consumers.subscribe('jobs', (id: number) => latches[id]!.opened);
    await send(...range(5));
    await expect.poll(status).toMatchObject({ running: 2 });

    await subscription.unsubscribe();
    latches[0]!.open();
    await expect.poll(() => broker.count(unique('jobs'))).toBe(2);
    latches[1]!.open();

    await expectLeft({ queued: 3 });
  });

  it('declares a queue again that has gone since start-up', async () => {
    const { consumers, rabbit, broker } = await startJobs();
    await broker.deleteQueue(unique('jobs'));
    const seen: unknown[] = [];

    await consumers.subscribe('jobs', (job) => seen.push(job));
    await rabbit.publish('events', 'any', 'job');

    await expect.poll(() => seen).toEqual(['job']);
  });

  it('keeps nothing of a listener that could not start', async () => {
    const { consumers, broker, status } = await startJobs();
    const channel = await broker.channel();
    const { consumerTag } = await channel.consume(unique('jobs'), () => {}, { exclusive: true });

    await expect(consumers.subscribe('jobs', fail)).rejects.toThrow(/exclusive/);
    expect(status()).toBeUndefined();

    await channel.cancel(consumerTag);
    await consumers.subscribe('jobs', fail);
    expect(status()?.state).toBe('running');
  });

  it('refuses an unknown queue, and an app that has shut down', async () => {
    const { consumers, close } = await startJobs();

    await expect(consumers.subscribe('jobz', fail)).rejects.toThrow('Did you mean "jobs"?');
    await expect(consumers.pause('jobs')).rejects.toThrow('no handler on queue "jobs"');
    await close();
    await expect(consumers.subscribe('jobs', fail)).rejects.toThrow('the app has shut down');
  });
});

describe('pause, resume and drain', () => {
  it('lets running handlers finish, returns the rest, and goes on in order', async () => {
    const { consumers, send, broker, status, expectLeft } = await startJobs({ concurrency: 1, prefetch: 3 });
    const { opened, open } = latch();
    const seen: unknown[] = [];
    await consumers.subscribe('jobs', (id) => (seen.push(id), opened));
    await send(...range(5));
    await expect.poll(status).toMatchObject({ running: 1, waiting: 2 });

    await consumers.pause('jobs');
    open();
    await expect.poll(() => broker.count(unique('jobs'))).toBe(4);
    expect(status()).toMatchObject({ state: 'paused', running: 0, waiting: 0 });
    expect(seen).toEqual([0]);

    await consumers.resume('jobs');
    await expect.poll(() => seen).toEqual(range(5));
    await expectLeft({});
  });

  it('lets a handler pause and resume its own queue', async () => {
    const { consumers, send, expectLeft } = await startJobs({ concurrency: 1 });
    const finished: unknown[] = [];
    await consumers.subscribe('jobs', async (id) => {
      await consumers.pause('jobs');
      await consumers.resume('jobs');
      await consumers.pause('jobs');
      await consumers.resume('jobs');
      finished.push(id);
    });

    await send(...range(3));

    await expect.poll(() => finished).toEqual(range(3));
    await expectLeft({});
  });

  it('ends with one consumer after calls that overlap', async () => {
    const { consumers, broker, status } = await startJobs();
    await consumers.subscribe('jobs', fail);

    await Promise.all(range(10).flatMap(() => [consumers.pause('jobs'), consumers.resume('jobs')]));

    expect(status()?.state).toBe('running');
    expect(await broker.consumers(unique('jobs'))).toBe(1);
  });

  it('forgets a pause together with the last listener', async () => {
    const { consumers, status } = await startJobs();
    const subscription = await consumers.subscribe('jobs', fail);
    await consumers.pause('jobs');
    await subscription.unsubscribe();

    await consumers.subscribe('jobs', fail);

    expect(status()?.state).toBe('running');
  });

  it('refuses to pause an auto-delete queue', async () => {
    const { consumers, status } = await startJobs({ autoDelete: true });
    await consumers.subscribe('jobs', fail);

    await expect(consumers.pause('jobs')).rejects.toMatchObject({ code: 'INVALID_CONFIG' });
    expect(status()?.state).toBe('running');
  });

  it('drain resolves once the handlers have finished, and publishing goes on', async () => {
    const { consumers, send, status, expectLeft } = await startJobs();
    const { opened, open } = latch();
    const trail: string[] = [];
    await consumers.subscribe('jobs', () => opened.then(() => trail.push('finished')));
    await send('running');
    await expect.poll(status).toMatchObject({ running: 1 });

    const drained = consumers.drain().then(() => trail.push('drained'));
    await send('later');
    open();
    await drained;

    expect(trail).toEqual(['finished', 'drained']);
    expect(status()?.state).toBe('paused');
    await expectLeft({ queued: 1 });
  });

  it('drain gives up at shutdown.timeout, aborts the handler, and resume brings its message back', async () => {
    const { consumers, send, status } = await startJobs({}, { config: { shutdown: { timeout: '100ms' } } });
    const { opened } = latch();
    const signals: AbortSignal[] = [];
    await consumers.subscribe('jobs', (_, { signal }) => signals.push(signal) === 1 && opened);
    await send('job');
    await expect.poll(status).toMatchObject({ running: 1 });

    await consumers.drain();
    await consumers.resume('jobs');

    await expect.poll(() => signals.map(({ aborted }) => aborted)).toEqual([true, false]);
  });
});

describe('across a reconnect', () => {
  it('brings a listener back, and leaves a paused queue paused', async () => {
    const { consumers, send, broker, reconnect, proxy, status, eventsOf } = await startJobsBehindProxy();
    const seen: unknown[] = [];
    await consumers.subscribe('jobs', (job) => seen.push(job));

    await reconnect(() => broker.send(unique('jobs'), 1));
    await expect.poll(() => seen).toEqual([1]);

    await consumers.pause('jobs');
    const ups = eventsOf('connection.up').length;
    proxy.cut();
    await expect.poll(() => eventsOf('connection.up').length).toBeGreaterThanOrEqual(ups + 2);
    await send(2);
    expect(status()?.state).toBe('paused');
    expect(await broker.consumers(unique('jobs'))).toBe(0);

    await consumers.resume('jobs');
    await expect.poll(() => seen.at(-1)).toBe(2);
  });

  it('resumes a queue that was paused with a manual delivery unsettled', async () => {
    const { consumers, send, proxy } = await startJobsBehindProxy({ ack: 'manual' });
    let runs = 0;
    await consumers.subscribe('jobs', (_, ctx) => ++runs > 1 && ctx.ack());
    await send('job');
    await expect.poll(() => runs).toBe(1);
    await consumers.pause('jobs');

    proxy.cut();
    await consumers.resume('jobs');

    await expect.poll(() => runs).toBe(2);
  });

  it.each(['classic', 'quorum'] as const)('loses no message, running or retrying (%s)', async (type) => {
    const { consumers, send, proxy, broker } = await startJobsBehindProxy({
      type,
      retry: { delays: ['20ms'] },
    });
    const handled = new Set<number>();
    let runs = 0;
    await send(...range(300));

    await consumers.subscribe('jobs', (id: number, ctx) => {
      if (++runs % 100 === 50 && runs < 300) proxy.cut();
      if (id % 5 === 0 && ctx.attempt === 1) fail();
      handled.add(id);
    });

    await expect.poll(() => sorted(handled)).toEqual(range(300));
    expect(proxy.attempts()).toBeGreaterThan(2);
    expect(await broker.count(unique('jobs.dlq'))).toBe(0);
  });
});
