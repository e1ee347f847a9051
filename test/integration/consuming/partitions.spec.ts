import { defineMessage, PermanentError, type RabbitContext } from 'nestjs-warren';
import { expect, it } from 'vitest';
import { partitionHeaders, partitionOf } from '../../../src/message/partition-key.js';
import { unique } from '../../support/index.js';
import { numbers } from '../../support/watch-app.js';
import { never, onBothBrokers } from '../transport/both-brokers.js';
import { latch } from './jobs-app.js';
import { keyIn, partition, shop, statusOf } from './partitioned-shop.js';

onBothBrokers('partitions', (createBroker) => {
  it.each([2, 16])(
    'routes each key to its one of %i, and a message without a key to the first',
    async (count) => {
      const broker = await createBroker();
      const app = await broker.connect(shop({ partitions: count }));
      const expected = numbers(count).map((index): number => (index === 0 ? 1 : 0));
      const sent = numbers(200).map((partitionKey) => {
        expected[partitionOf(partitionHeaders(partitionKey), count)]! += 1;
        return app.publish('shop', 'order.paid', {}, { partitionKey });
      });
      await Promise.all([...sent, app.send('orders', ['no key'])]);

      expect(expected).not.toContain(0);
      for (const [index, messages] of expected.entries()) await app.holds(partition(index, count), messages);
      expect(await app.runtime.admin.inspect('orders')).toEqual({ messages: 201, consumers: 0 });
      expect(await app.runtime.admin.purge('orders')).toBe(201);
    },
  );

  it('reaches the partition by every route, and shows the address that was published to', async () => {
    const broker = await createBroker();
    const app = await broker.connect(shop({ partitions: 4 }));
    const stranger = await broker.connect({});
    const partitionKey = keyIn(3, 4);
    const paid = defineMessage({
      exchange: 'shop',
      routingKey: 'order.paid',
      partitionKey: () => partitionKey,
    });
    await app.runtime.publisher.publish(paid, 'contract');
    await app.runtime.transaction((tx) => tx.send('orders', 'transaction', { partitionKey }));
    await app.send('orders', ['send'], { partitionKey });
    await stranger.send('orders', ['by name'], { partitionKey });
    await app.send('orders', ['delayed send'], { partitionKey, delay: 1 });
    await app.publish('shop', 'order.late', 'delayed publish', { partitionKey, delay: 1 });
    await app.holds(partition(3, 4), 6);

    const seen: Record<string, string[]> = {};
    await app.handle('orders', (payload, ctx: RabbitContext) => {
      seen[payload] = [ctx.queue, ctx.exchange, ctx.routingKey, ctx.partitionKey!];
    });
    const sent = [unique('orders'), '', unique('orders'), partitionKey];
    await broker.until(() =>
      expect(seen).toEqual({
        contract: [unique('orders'), unique('shop'), 'order.paid', partitionKey],
        'delayed publish': [unique('orders'), unique('shop'), 'order.late', partitionKey],
        transaction: sent,
        send: sent,
        'by name': sent,
        'delayed send': sent,
      }),
    );
  });

  it('holds a key back during its retry, and runs the other keys of its partition meanwhile', async () => {
    const broker = await createBroker();
    const app = await broker.connect(shop({ partitions: 2, retry: { delays: numbers(900).map(() => 20) } }));
    const done: string[] = [];
    await app.handle('orders', (payload) => {
      if (payload === 'a1' && !done.includes('b2')) throw new Error('not yet');
      done.push(payload);
    });
    await app.send('orders', ['a1', 'a2'], { partitionKey: keyIn(1, 2) });
    await app.send('orders', ['b1', 'b2'], { partitionKey: keyIn(1, 2, 1) });

    await broker.until(() => expect(done).toEqual(['b1', 'b2', 'a1', 'a2']));
  });

  it('parks in one queue, and replays to the same partition, also what the broker dead-lettered', async () => {
    const broker = await createBroker();
    const app = await broker.connect(shop({ partitions: 4, retry: { delays: [1] } }));
    await app.publish('shop', 'order.old', 'expired', { partitionKey: keyIn(1, 4), expiration: 1 });
    await app.holds('orders.dlq', 1);
    const unsubscribe = await app.handle('orders', (payload) => {
      throw payload === 'no key' ? new Error('down') : new PermanentError('bad');
    });
    await app.publish('shop', 'order.paid', 'bad', { partitionKey: keyIn(2, 4) });
    await app.holds('orders.dlq', 2);
    await app.publish('shop', 'order.new', 'no key');
    await app.holds('orders.dlq', 3);
    await unsubscribe();

    const parked = app.runtime.admin.deadLetters('orders');
    const from = { queue: unique('orders'), exchange: unique('shop') };
    expect(await parked.list()).toMatchObject([
      { ...from, routingKey: 'order.old', reason: 'expired' },
      { ...from, routingKey: 'order.paid', reason: 'permanent' },
      { ...from, routingKey: 'order.new', reason: 'exhausted', attempts: 2 },
    ]);
    expect(await parked.replay()).toBe(3);
    for (const index of [0, 1, 2]) await app.holds(partition(index, 4), 1);
    const keys: string[] = [];
    await app.handle('orders', (_, ctx) => void keys.push(`${ctx.exchange} ${ctx.routingKey}`));
    const expected = ['new', 'old', 'paid'].map((word) => `${unique('shop')} order.${word}`);
    await broker.until(() => expect(keys.toSorted()).toEqual(expected));
  });

  it('shares concurrency among the partitions, and keeps their waiting messages when one is deleted', async () => {
    const broker = await createBroker();
    const app = await broker.connect(shop({ partitions: 2, concurrency: 1 }));
    const { opened, open } = latch();
    const started: string[] = [];
    await app.handle('orders', (payload) => (started.push(payload), opened));
    await app.send('orders', ['a1', 'a2'], { partitionKey: keyIn(0, 2) });
    await app.send('orders', ['deleted'], { partitionKey: keyIn(1, 2) });
    await expect.poll(() => statusOf(app)).toMatchObject({ running: 1, waiting: 2 });

    await app.deleteQueue(partition(1, 2));
    await expect.poll(() => app.events).toContain('consumer.lost');
    open();
    await broker.until(() => expect(statusOf(app)).toMatchObject({ state: 'running', waiting: 0 }));
    await app.send('orders', ['b1'], { partitionKey: keyIn(1, 2) });
    await broker.until(() => expect(started).toEqual(['a1', 'a2', 'b1']));
    expect(statusOf(app).partitions!.active).toContain(1);
  });

  it.each([
    [{ partitions: 2 }, { partitions: 4 }, 'partitions is 2 on the broker, and 4 in the configuration'],
    [{ type: 'quorum', singleActiveConsumer: true }, { partitions: 2 }, 'it has no partitions on the broker'],
    [{ partitions: 2 }, { type: 'quorum' }, 'It may have partitions on the broker'],
  ] as const)('refuses to start on %j with %j, and adds no second route', async (existing, wanted, text) => {
    const broker = await createBroker();
    const app = await broker.connect(shop(existing));
    await expect(broker.connect(shop(wanted))).rejects.toThrow(text);

    const partitionKey = keyIn(3, 4);
    await app.publish('shop', 'order.paid', 1, { partitionKey });
    // This one passes the forwarding queue, if there is one, behind any second copy of the first.
    await (await broker.connect({})).send('orders', [2], { partitionKey });
    const home = 'partitions' in existing ? partition(1, 2) : 'orders';
    expect((await app.take(home, 2)).map(({ content }) => String(content))).toEqual(['1', '2']);
    if ('partitions' in wanted) {
      const unused = unique(partition(wanted.partitions - 1, wanted.partitions));
      expect(await app.runtime.transport.inspect(unused, never)).toMatchObject({ messages: 0 });
    }
  });
});
