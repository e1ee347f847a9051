import { describe, expect, it } from 'vitest';
import { observe, unique } from '../../support/index.js';
import { behindProxy, watchApp } from '../../support/watch-app.js';

function fail(): never {
  throw new Error('out of stock');
}

describe('a failing handler or a bad message', () => {
  it('runs a handler that always throws exactly as often as configured, and parks one copy', async () => {
    const { rabbit, consumers, close } = await watchApp({
      queues: { jobs: { retry: { delays: [20, 20] } } },
    });
    const broker = await observe();
    const runs: unknown[] = [];
    await consumers.subscribe('jobs', (_, ctx) => {
      runs.push([ctx.attempt, ctx.messageId]);
      fail();
    });

    const { messageId } = await rabbit.send('jobs', 1);

    expect((await broker.take(unique('jobs.dlq'))).properties.messageId).toBe(messageId);
    await close();
    expect(runs).toEqual([1, 2, 3].map((attempt) => [attempt, messageId]));
    expect([await broker.count(unique('jobs')), await broker.count(unique('jobs.dlq'))]).toEqual([0, 0]);
  });

  it('parks a body that is not JSON or is too large, with its bytes, and handles the next', async () => {
    const { collect } = await watchApp({ limits: { messageBytes: 1024 }, queues: { jobs: {} } });
    const broker = await observe();
    const handled = await collect('jobs');
    const large = JSON.stringify('x'.repeat(2000));

    for (const body of ['{oops', large, '7']) await broker.send(unique('jobs'), Buffer.from(body));

    const parked = await broker.takeMany(unique('jobs.dlq'), 2);
    expect(parked.map(({ text, headers }) => [text, headers['x-exception-message']])).toEqual([
      ['{oops', expect.stringContaining('not JSON')],
      [large, expect.stringContaining('limits.messageBytes')],
    ]);
    await expect.poll(() => handled).toEqual([7]);
  });

  it('settles once when a handler acks twice and then throws, and keeps the channel', async () => {
    const { rabbit, consumers, eventsOf, close } = await watchApp({
      queues: { jobs: { ack: 'manual', retry: false, prefetch: 1 } },
    });
    const broker = await observe();
    const handled: unknown[] = [];
    await consumers.subscribe('jobs', (payload, ctx) => {
      handled.push(payload);
      ctx.ack();
      ctx.ack();
      fail();
    });

    for (const payload of [1, 2, 3]) await rabbit.send('jobs', payload);

    await expect.poll(() => handled).toEqual([1, 2, 3]);
    await close();
    expect(eventsOf('consumer.lost')).toEqual([]);
    expect([await broker.count(unique('jobs')), await broker.count(unique('jobs.dlq'))]).toEqual([0, 0]);
  });

  it('gives each of two handlers on one queue only its own routing keys', async () => {
    const { rabbit, consumers } = await watchApp({
      exchanges: { shop: {} },
      queues: { jobs: { bindings: [{ exchange: 'shop', routingKey: '#' }] } },
    });
    const seen = { paid: [] as unknown[], sent: [] as unknown[] };
    for (const routingKey of ['paid', 'sent'] as const)
      await consumers.subscribe('jobs', (payload) => void seen[routingKey].push(payload), { routingKey });

    for (const [index, key] of ['paid', 'paid', 'sent', 'paid'].entries())
      await rabbit.publish('shop', key, index);

    await expect.poll(() => seen).toEqual({ paid: [0, 1, 3], sent: [2] });
  });
});

describe('a parking or wait queue that is missing or full', () => {
  it('redeclares a deleted parking queue, and does not run the handler again', async () => {
    const { rabbit, consumers } = await watchApp({ queues: { jobs: { retry: false } } });
    const broker = await observe();
    let runs = 0;
    await consumers.subscribe('jobs', () => (runs++, fail()));
    await broker.deleteQueue(unique('jobs.dlq'));

    await rabbit.send('jobs', 1);

    await expect.poll(() => broker.queueExists(unique('jobs.dlq'))).toBe(true);
    expect((await broker.take(unique('jobs.dlq'))).json).toBe(1);
    expect(runs).toBe(1);
  });

  it('backs off while a parking queue that it may not declare is missing, and parks once it is back', async () => {
    const broker = await observe();
    const declare = async () => (await broker.channel()).assertQueue(unique('failed'));
    await declare();
    const { proxy, consumers } = await behindProxy({
      queues: { jobs: { retry: false, parkIn: 'failed' }, failed: { declare: false } },
    });
    const runs: number[] = [];
    await consumers.subscribe('jobs', () => (runs.push(performance.now()), fail()));
    await broker.deleteQueue(unique('failed'));
    const copies = proxy.tally('toBroker', '"kept"');

    await broker.send(unique('jobs'), 'kept');

    await expect.poll(copies).toBeGreaterThanOrEqual(6);
    // Six tries have pauses of at least 50, 100, 200, 400 and 800 ms between them.
    expect(performance.now() - runs[0]!).toBeGreaterThan(1500);
    await declare();
    expect((await broker.take(unique('failed'))).json).toBe('kept');
    expect(runs).toHaveLength(1);
  });

  it('backs off while the parking queue is full, and parks the message when there is room', async () => {
    const { rabbit, proxy, consumers, eventsOf } = await behindProxy({
      queues: {
        jobs: { retry: false, parkIn: 'failed' },
        failed: { maxLength: 1, overflow: 'reject-publish' },
      },
    });
    const broker = await observe();
    const runs: number[] = [];
    await consumers.subscribe('jobs', () => (runs.push(performance.now()), fail()));
    await rabbit.send('failed', 'in the way');
    const copies = proxy.tally('toBroker', '"kept"');

    await broker.send(unique('jobs'), 'kept');

    await expect.poll(copies).toBeGreaterThanOrEqual(6);
    // Six tries have pauses of at least 50, 100, 200, 400 and 800 ms between them.
    expect(performance.now() - runs[0]!).toBeGreaterThan(1500);
    await expect
      .poll(() => eventsOf('consumer.warning'))
      .toMatchObject([{ reason: expect.stringContaining('full') }]);
    expect((await broker.takeMany(unique('failed'), 2)).map(({ json }) => json)).toEqual([
      'in the way',
      'kept',
    ]);
    expect(runs).toHaveLength(1);
  });

  it('declares a deleted wait queue again, and retries', async () => {
    const { rabbit, consumers } = await watchApp({ queues: { jobs: { retry: { delays: [20] } } } });
    const broker = await observe();
    const retried: unknown[] = [];
    await consumers.subscribe('jobs', (payload, ctx) => (ctx.attempt === 1 ? fail() : retried.push(payload)));
    await rabbit.send('jobs', 1);
    await expect.poll(() => retried).toEqual([1]);
    await broker.deleteQueue(unique('delay.v1.wait.20'));

    await rabbit.send('jobs', 2);

    await expect.poll(() => retried).toEqual([1, 2]);
  });
});
