import { expect, it } from 'vitest';
import { numbers } from '../../support/watch-app.js';
import { type Client, onBothBrokers, payloadsOf } from '../transport/both-brokers.js';
import { latch } from './jobs-app.js';
import { keyIn, partition, shop, statusOf } from './partitioned-shop.js';

const isRabbitMq3 = ({ runtime }: Client) => runtime.transport.ignoresConsumerPriority ?? false;

onBothBrokers('the owner of a partition', (createBroker) => {
  it('hands a partition to a higher priority only after its handler ends, and takes it back', async () => {
    const broker = await createBroker();
    const app = await broker.connect(shop({ partitions: 1, prefetch: 1 }));
    const { opened, open } = latch();
    const started: number[] = [];
    await app.handle('orders', (payload) => (started.push(payload), opened));
    await app.send('orders', [1, 2], { partitionKey: 'a' });
    await expect.poll(() => started).toEqual([1]);
    const rival = await app.consume(partition(0, 1), { priority: 2 ** 30 });

    expect(await app.counts(partition(0, 1))).toMatchObject({ messages: 1 });
    expect(statusOf(app)).toMatchObject({ activity: 'active', partitions: { active: [0] } });
    open();
    if (isRabbitMq3(app)) return expect.poll(() => started).toEqual([1, 2]);
    await rival.got(1);
    await broker.until(() =>
      expect(statusOf(app)).toMatchObject({ activity: 'unknown', partitions: { subscribed: 1, active: [] } }),
    );
    await rival.close();
    await broker.until(() => expect(started).toEqual([1, 2]));
    expect(statusOf(app).activity).toBe('active');
  });

  it('hands a partition over without waiting for a long retry delay, and keeps the order', async () => {
    const broker = await createBroker();
    const app = await broker.connect(shop({ partitions: 1, retry: { delays: ['10m'] } }));
    await app.handle('orders', (payload) => {
      if (payload === 'a1') throw new Error('down');
    });
    // Enough acks come first that closing the channel has to wait for them.
    await app.send('orders', numbers(30), { partitionKey: 'c' });
    await app.send('orders', ['a1', 'a2'], { partitionKey: 'a' });
    await broker.until(() => expect(statusOf(app)).toMatchObject({ running: 0, waiting: 2 }));
    const rival = await app.consume(partition(0, 1), { priority: 2 ** 30 });
    await app.send('orders', ['a3'], { partitionKey: 'a' });
    if (isRabbitMq3(app)) {
      await expect.poll(() => statusOf(app).waiting).toBe(3);
      await app.runtime.consumers.pause('orders');
      await rival.got(3);
      await app.runtime.consumers.resume('orders');
    }

    expect(payloadsOf(await rival.got(3))).toEqual(['a1', 'a2', 'a3']);
    await broker.until(() =>
      expect(statusOf(app)).toMatchObject({ waiting: 0, partitions: { subscribed: 1 } }),
    );
    expect(app.events).not.toContain('consumer.lost');
  });

  it('spreads over two instances, and moves to the other when one pauses', async () => {
    const broker = await createBroker();
    const apps = [
      await broker.connect(shop({ partitions: 8 })),
      await broker.connect(shop({ partitions: 8 })),
    ];
    const handled: number[][] = [[], []];
    for (const [at, app] of apps.entries())
      await app.handle('orders', (index) => void handled[at]!.push(index));
    const sendToEach = async () => {
      for (const list of handled) list.length = 0;
      for (const index of numbers(8))
        await apps[0]!.send('orders', [index], { partitionKey: keyIn(index, 8) });
      await broker.until(() => expect(handled.flat().toSorted((a, b) => a - b)).toEqual(numbers(8)));
    };

    await sendToEach();
    expect(apps[0]!.events.includes('consumer.warning')).toBe(isRabbitMq3(apps[0]!));
    if (isRabbitMq3(apps[0]!)) expect(handled[1]).toEqual([]);
    // One instance would get none only if both shuffled alike and it lost every tie: once in five million runs.
    else expect(handled.map(({ length }) => length)).not.toContain(0);
    await apps[0]!.runtime.consumers.pause('orders');
    await sendToEach();
    expect(handled[0]).toEqual([]);
  });
});
