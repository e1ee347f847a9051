import type { QueueConfig, RabbitContext } from 'nestjs-warren';
import { expect, it } from 'vitest';
import { fail, range, sorted } from '../../support/values.js';
import { unique } from '../../support/index.js';
import { type Client, onBothBrokers, payloadsOf, type TestBroker } from './both-brokers.js';

/** `orders` dead-letters with each message's own key, and only `order.placed` leads from there to `dead`. */
const shop = (orders: QueueConfig = {}) => ({
  exchanges: { shop: {}, dlx: {} },
  queues: {
    orders: {
      bindings: [{ exchange: 'shop', routingKey: 'order.placed' }],
      deadLetter: { exchange: 'dlx' },
      ...orders,
    },
    dead: { bindings: [{ exchange: 'dlx', routingKey: 'order.placed' }] },
  },
});

const place = (app: Client, count: number) =>
  Promise.all(range(count).map((id) => app.publish('shop', 'order.placed', id)));

const reject = (_: unknown, ctx: RabbitContext) => ctx.reject();

const reported = (stage: TestBroker, app: Client, type: string, count: number) =>
  stage.until(() => expect(app.events.filter((event) => event === type)).toHaveLength(count));

onBothBrokers('a copy is dead-lettered as its original would have been', (setStage) => {
  it('after a restart', async () => {
    const stage = await setStage();
    const before = await stage.connect(shop());
    await place(before, 10);
    await (await before.consume('orders')).got(10);
    await before.runtime.close();

    const after = await stage.connect(shop());
    await after.handle('orders', reject);

    expect(sorted(payloadsOf(await after.take('dead', 10)))).toEqual(range(10));
  });

  it.each(['classic', 'quorum'] as const)('after a retry with no delay, in a %s queue', async (type) => {
    const app = await (await setStage()).connect(shop({ type, retry: { delays: [0] } }));
    await app.handle('orders', (_, ctx) => (ctx.attempt === 1 ? fail() : ctx.reject()));

    await place(app, 10);

    const dead = await app.take('dead', 10);
    expect(dead.map(({ routingKey }) => routingKey)).toEqual(Array(10).fill('order.placed'));
    expect(dead[0]!.properties.headers['x-first-death-reason']).toBe('rejected');
  });

  it('when it expires after a replay', async () => {
    const stage = await setStage();
    const app = await stage.connect(shop({ retry: false, messageTtl: 300 }));
    const unsubscribe = await app.handle('orders', fail);
    await place(app, 3);
    await reported(stage, app, 'message.parked', 3);
    await unsubscribe();

    expect(await app.runtime.admin.deadLetters('orders').replay()).toBe(3);

    expect(sorted(payloadsOf(await app.take('dead', 3)))).toEqual(range(3));
  });

  it.each([0, 20])('by the keys in its CC header, after a retry of %d ms', async (delay) => {
    const app = await (await setStage()).connect(shop({ retry: { delays: [delay] } }));
    await app.handle('orders', (_, ctx) => (ctx.attempt === 1 ? fail() : ctx.reject()));

    await app.publish('shop', 'audit', 7, { headers: { CC: ['order.placed'] } });

    expect(payloadsOf(await app.take('dead', 1))).toEqual([7]);
  });

  it('by the key that another queue gave it, through a retry and a replay', async () => {
    const stage = await setStage();
    const config = shop({ retry: { delays: [20] } });
    const app = await stage.connect({
      exchanges: config.exchanges,
      queues: {
        first: {
          bindings: [{ exchange: 'shop', routingKey: 'order.first' }],
          deadLetter: { exchange: '', routingKey: 'orders' },
          retry: { delays: [0] },
        },
        orders: config.queues.orders,
        dead: { bindings: [{ exchange: 'dlx', routingKey: unique('orders') }] },
      },
    });
    let runs = 0;
    await app.handle('first', (_, ctx) => (ctx.attempt === 1 ? fail() : ctx.reject()));
    await app.handle('orders', (_, ctx) => (++runs <= 2 ? fail() : ctx.reject()));
    await app.publish('shop', 'order.first', 7);
    await reported(stage, app, 'message.parked', 1);

    await app.runtime.admin.deadLetters('orders').replay();

    expect(payloadsOf(await app.take('dead', 1))).toEqual([7]);
  });

  /** As the first release wrote it. */
  const sendByName = (app: Client) =>
    app.runtime.transport.publish(
      {
        bytes: 1,
        message: {
          exchange: '',
          routingKey: unique('orders'),
          mandatory: true,
          content: Buffer.from('7'),
          properties: {
            messageId: 'order-7',
            headers: {
              'x-original-exchange': unique('shop'),
              'x-original-routingKey': 'order.placed',
              'x-warren-queue': unique('orders'),
              'x-warren-attempts': 1,
            },
          },
        },
      },
      { timeout: 10_000 },
    );

  it("when it was sent by its queue's name", async () => {
    const app = await (await setStage()).connect(shop());
    await sendByName(app);

    await app.handle('orders', reject);

    expect(await app.take('dead', 1)).toMatchObject([
      { routingKey: 'order.placed', properties: { messageId: 'order-7' } },
    ]);
  });

  it('or else parked, when no queue takes it', async () => {
    const { exchanges, queues } = shop();
    const app = await (await setStage()).connect({ exchanges, queues: { orders: queues.orders } });
    await sendByName(app);

    await app.handle('orders', reject);

    expect(await app.take('orders.dlq', 1)).toMatchObject([
      { properties: { headers: { 'x-warren-reason': 'rejected' } } },
    ]);
  });
});

onBothBrokers('ctx.reject()', (setStage) => {
  it('warns once when the configuration shows no queue for the dead letters', async () => {
    const stage = await setStage();
    const { exchanges, queues } = shop();
    const app = await stage.connect({ exchanges, queues: { orders: queues.orders } });
    let runs = 0;
    await app.handle('orders', (_, ctx) => (runs++, ctx.reject()));

    await place(app, 3);

    await stage.until(() => expect(runs).toBe(3));
    await reported(stage, app, 'consumer.warning', 1);
  });
});

onBothBrokers('ctx.requeue()', (setStage) => {
  it.each(['classic', 'quorum'] as const)(
    'does not block the messages behind it in a %s queue',
    async (type) => {
      const stage = await setStage();
      const app = await stage.connect({ queues: { jobs: { type, prefetch: 1 } } });
      const handled: string[] = [];
      await app.send('jobs', ['never ready', 'ready']);

      await app.handle('jobs', (job, ctx) => (job === 'ready' ? handled.push(job) : ctx.requeue()));

      await stage.until(() => expect(handled).toEqual(['ready']));
    },
  );

  it("never adds to a quorum queue's count of deliveries, whose limit would end it", async () => {
    const stage = await setStage();
    const app = await stage.connect({ queues: { jobs: { type: 'quorum' } } });
    const runs: unknown[] = [];
    await app.handle('jobs', (_, ctx) => {
      if (runs.push([ctx.attempt, ctx.redelivered, ctx.headers['x-delivery-count'] ?? 0]) < 3) ctx.requeue();
    });

    await app.send('jobs', [7]);

    await stage.until(() => expect(runs).toHaveLength(3));
    expect(runs).toEqual([
      [1, false, 0],
      [1, true, 0],
      [1, true, 0],
    ]);
  });

  it("ends at the queue's own deliveryLimit, with an event", async () => {
    const stage = await setStage();
    const app = await stage.connect({ queues: { jobs: { type: 'quorum', deliveryLimit: 2 } } });
    let runs = 0;
    await app.handle('jobs', (_, ctx) => (runs++, ctx.requeue()));

    await app.send('jobs', [7]);

    expect(payloadsOf(await app.take('jobs.dlq', 1))).toEqual([7]);
    expect(runs).toBe(3);
    await reported(stage, app, 'message.rejected', 1);
  });
});

onBothBrokers('parkIn: false', (setStage) => {
  it.each(['classic', 'quorum'] as const)(
    'rejects what a %s queue would park, with an event',
    async (type) => {
      const stage = await setStage();
      const app = await stage.connect(shop({ type, parkIn: false, retry: { delays: [0] } }));
      await app.handle('orders', fail);

      await place(app, 3);

      expect(sorted(payloadsOf(await app.take('dead', 3)))).toEqual(range(3));
      await reported(stage, app, 'message.rejected', 3);
      await expect(app.counts('orders.dlq')).rejects.toMatchObject({ code: 'REFUSED' });
    },
  );

  it.each<QueueConfig>([{ type: 'stream', offset: 'first' }, { ack: 'none' }])(
    'reports a message as dropped where nothing can be rejected, and goes on: %o',
    async (jobs) => {
      const stage = await setStage();
      const app = await stage.connect({ queues: { jobs: { ...jobs, parkIn: false, retry: false } } });
      await app.handle('jobs', fail);

      await app.send('jobs', [1, 2]);

      await reported(stage, app, 'message.dropped', 2);
      expect(app.events).not.toContain('consumer.lost');
    },
  );
});
