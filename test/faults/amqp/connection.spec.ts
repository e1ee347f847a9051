import { RabbitAdmin, RabbitMonitor } from 'nestjs-warren';
import { describe, expect, it } from 'vitest';
import { deferred } from '../../../src/util/async.js';
import { CONNECTION_OPEN_OK, FORCED_CLOSE, method } from '../../support/frames.js';
import { observe, startProxy, unique } from '../../support/index.js';
import { behindProxy, distinct, failureOf, numbers, watchApp } from '../../support/watch-app.js';

const shop = {
  exchanges: { shop: {} },
  queues: { jobs: { bindings: [{ exchange: 'shop', routingKey: 'job' }] } },
};

describe('a network failure', () => {
  it.each(['classic', 'quorum'] as const)(
    'confirms and handles all of 3,000 messages on a %s queue through five cuts',
    async (type) => {
      const { rabbit, proxy, consumers, eventsOf } = await behindProxy({
        publish: { timeout: '2m' },
        queues: { jobs: { type, prefetch: 100 } },
      });
      const handled = new Set<number>();
      await consumers.subscribe<number>('jobs', (payload) => {
        if (handled.has(payload)) return;
        if (handled.add(payload).size % 500 === 250 && handled.size < 2500) proxy.cut();
      });

      await Promise.all(
        numbers(100).map(async (lane) => {
          for (const index of numbers(30, lane * 30)) await rabbit.send('jobs', index);
        }),
      );

      await expect.poll(() => handled.size, { timeout: 120_000 }).toBe(3000);
      expect(
        eventsOf('connection.down').filter((event) => 'role' in event && event.role === 'consumer'),
      ).toHaveLength(5);
      expect(eventsOf('message.parked')).toEqual([]);
    },
  );

  it('drops the ack of a handler that finishes after a reconnect', async () => {
    const { rabbit, proxy, consumers, eventsOf, close } = await behindProxy({
      shutdown: { timeout: 100 },
      queues: { jobs: {} },
    });
    const broker = await observe();
    const finishes: (() => void)[] = [];
    await consumers.subscribe('jobs', (payload) =>
      payload === 'marker' ? finishes.push(() => {}) : new Promise<void>((resolve) => finishes.push(resolve)),
    );
    await rabbit.send('jobs', 'slow');
    await expect.poll(() => finishes.length).toBe(1);

    // On the new channel, the message has the same delivery tag again.
    proxy.cut();
    await expect.poll(() => finishes.length).toBe(2);
    finishes[0]!();
    await rabbit.send('jobs', 'marker');
    await expect.poll(() => finishes.length).toBe(3);
    await close();

    expect((await broker.take(unique('jobs'))).json).toBe('slow');
    expect(eventsOf('consumer.lost')).toHaveLength(1);
  });

  it('detects a silent connection by its heartbeat, and continues on a new one', async () => {
    const { rabbit, proxy, collect, eventsOf, becomes } = await behindProxy({
      ...shop,
      connection: { heartbeat: '1s' },
      publish: { timeout: '1m' },
    });
    const handled = await collect('jobs');
    proxy.swallow();

    const sent = rabbit.publish('shop', 'job', 1);
    await expect
      .poll(() => eventsOf('connection.down'))
      .toContainEqual(expect.objectContaining({ reason: expect.stringContaining('Heartbeat timeout') }));
    proxy.cut();
    proxy.heal();

    await sent;
    await becomes('up');
    await expect.poll(() => distinct(handled)).toEqual([1]);
  });

  it('backs off while the broker is unreachable', async () => {
    const { proxy, becomes, logs } = await behindProxy(shop);
    const before = proxy.attempts();
    const cutAt = performance.now();
    proxy.refuse();
    proxy.cut();

    await expect.poll(() => proxy.attempts() - before).toBeGreaterThanOrEqual(8);

    // One of the two connections has waited at least 50, 100, 200 and 400 ms.
    expect(performance.now() - cutAt).toBeGreaterThan(700);
    proxy.heal();
    await becomes('up');
    expect(logs.filter((line) => line.startsWith('warn'))).toHaveLength(1);
  });

  it('moves to another node of the list', async () => {
    const [first, second] = [await startProxy(), await startProxy()];
    const { rabbit, collect } = await watchApp({ ...shop, connection: { urls: [first.url, second.url] } });
    const handled = await collect('jobs');

    first.refuse();
    first.cut();
    await rabbit.publish('shop', 'job', 1);

    await expect.poll(() => handled).toEqual([1]);
    expect([first.connections(), second.connections()]).toEqual([0, 2]);
  });

  it('redeclares its exclusive queue once the broker has closed the old connection', async () => {
    const { rabbit, proxy, collect, health, becomes } = await behindProxy({
      exchanges: { shop: {} },
      queues: { own: { perInstance: true, bindings: [{ exchange: 'shop', routingKey: '#' }] } },
    });
    const handled = await collect('own');

    const release = proxy.cutClientsOnly();
    await expect.poll(() => health().message).toContain('exclusive');
    release();

    await becomes('up');
    await rabbit.publish('shop', 'any', 1);
    await expect.poll(() => handled).toEqual([1]);
  });
});

describe('a connection that is cut in the middle of an operation', () => {
  it.each([
    ['connection.open', method(10, 40)],
    ['channel.open', method(20, 10)],
    ['exchange.declare', method(40, 10)],
    ['queue.declare', method(50, 10)],
    ['queue.bind', method(50, 20)],
    ['basic.qos', method(60, 10)],
    ['basic.consume', method(60, 20)],
    ['confirm.select', method(85, 10)],
    ['tx.rollback', method(90, 30)],
  ])('leaves one consumer and a working publisher after cuts during %s', async (_, frame) => {
    const proxy = await startProxy();
    let cuts = 0;
    const cutAtNext = () => proxy.when('toBroker', frame, () => (cuts++, proxy.cut()));

    cutAtNext();
    const { rabbit, collect, becomes } = await watchApp({ ...shop, connection: { url: proxy.url } });
    const handled = await collect('jobs');
    await rabbit.publish('shop', 'job', 1);
    cutAtNext();
    proxy.cut();
    await rabbit.publish('shop', 'job', 2);

    await expect.poll(() => [cuts, distinct(handled).toSorted((a, b) => a - b)]).toEqual([2, [1, 2]]);
    await becomes('up');
    const broker = await observe();
    await expect.poll(() => broker.consumers(unique('jobs'))).toBe(1);
  });

  it.each([
    ['basic.cancel', method(60, 30)],
    ['channel.close', method(20, 40)],
    ['connection.close', method(10, 50)],
  ])('stays closed after a cut during %s', async (_, frame) => {
    const { proxy, collect, close, health } = await behindProxy(shop);
    await collect('jobs');
    let cuts = 0;
    proxy.when('toBroker', frame, () => (cuts++, proxy.cut()));

    await close();

    expect(cuts).toBe(1);
    expect(health().connections).toMatchObject([{ state: 'closed' }, { state: 'closed' }]);
    await expect.poll(() => proxy.connections()).toBe(0);
  });

  it('reconnects when the broker closes the connection with the last frame of the handshake', async () => {
    const proxy = await startProxy();
    for (const _ of ['publisher', 'consumer']) proxy.when('toClient', CONNECTION_OPEN_OK, () => FORCED_CLOSE);

    const { rabbit } = await watchApp({ ...shop, connection: { url: proxy.url } });

    await rabbit.publish('shop', 'job', 1);
    expect(proxy.attempts()).toBe(4);
  });
});

describe('topology that changes while the app runs', () => {
  it('redeclares the auto-delete exchanges that were deleted with a queue, and their bindings', async () => {
    const from = (exchange: string) => ({ bindings: [{ exchange, routingKey: '#' }] });
    const { rabbit, collect, eventsOf } = await watchApp({
      exchanges: {
        shop: {},
        region: { autoDelete: true, ...from('shop') },
        town: { autoDelete: true, ...from('region') },
      },
      queues: { jobs: from('town') },
    });
    const handled = await collect('jobs');

    await (await observe()).deleteQueue(unique('jobs'));

    await expect.poll(() => eventsOf('consumer.started')).toHaveLength(2);
    await rabbit.publish('shop', 'job', 1);
    await expect.poll(() => handled).toEqual([1]);
  });

  it.each(['classic', 'quorum'] as const)(
    'restores a deleted %s queue, its binding and its consumer',
    async (type) => {
      const { rabbit, collect, events, health, becomes, app } = await watchApp({
        ...shop,
        defaults: { type },
      });
      const handled = await collect('jobs');
      const atLoss = deferred<ReturnType<typeof health>>();
      app.get(RabbitMonitor).events$.subscribe(({ type }) => {
        if (type === 'consumer.lost') atLoss.resolve(health());
      });

      await (await observe()).deleteQueue(unique('jobs'));

      expect(await atLoss.promise).toMatchObject({
        status: 'down',
        message: expect.stringContaining('"jobs"'),
      });
      await becomes('up');
      await rabbit.publish('shop', 'job', 1);
      await expect.poll(() => handled).toEqual([1]);
      expect(events.slice(-2)).toMatchObject([{ type: 'consumer.lost' }, { type: 'consumer.started' }]);
    },
  );

  it('keeps consuming the other queues when one was recreated with different arguments', async () => {
    const { rabbit, proxy, collect, health, becomes } = await behindProxy({
      queues: { taken: {}, jobs: {} },
    });
    const broker = await observe();
    const [, handled] = [await collect('taken'), await collect('jobs')];
    proxy.refuse();
    proxy.cut();
    await broker.deleteQueue(unique('taken'));
    await (await broker.channel()).assertQueue(unique('taken'), { maxLength: 5 });
    proxy.heal();

    await rabbit.send('jobs', 1);

    await expect.poll(() => handled).toEqual([1]);
    await expect.poll(() => health().message).toContain('x-max-length');
    await broker.deleteQueue(unique('taken'));
    await becomes('up');
  });

  it('tries a declaration only once, even if the broker closes the connection over it', async () => {
    const { app, proxy, becomes } = await behindProxy(shop);
    const odd = { exchanges: { odd: { name: unique('odd'), type: 'x-not-installed' } } };

    const error = await failureOf(app.get(RabbitAdmin).declare(odd));

    expect(error).toMatchObject({
      code: 'TOPOLOGY_MISMATCH',
      message: expect.stringContaining('x-not-installed'),
    });
    await becomes('up');
    expect(proxy.attempts()).toBeLessThanOrEqual(3);
  });
});
