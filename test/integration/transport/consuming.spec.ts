import { expect, it } from 'vitest';
import { unique } from '../../support/index.js';
import { never, onBothBrokers, payloadOf, payloadsOf } from './both-brokers.js';

onBothBrokers('consuming', (setStage) => {
  it.each(['classic', 'quorum'] as const)(
    'holds back what is past the prefetch of a %s queue',
    async (type) => {
      const app = await (await setStage()).connect({ queues: { q: { type } } });
      await app.send('q', [1, 2, 3, 4]);
      const consumer = await app.consume('q', { prefetch: 2 });

      const [first] = await consumer.got(2);
      await app.holds('q', 2);
      first!.ack();
      first!.requeue();
      expect(first!.held).toBe(false);
      expect(payloadsOf(await consumer.got(3))).toEqual([1, 2, 3]);

      await consumer.close();
      expect(consumer.deliveries[1]!.held).toBe(false);
      const rest = await app.take('q', 3);
      expect(payloadsOf(rest)).toEqual([2, 3, 4]);
      expect(rest.map(({ redelivered }) => redelivered)).toEqual([true, true, false]);
    },
  );

  it('gives a requeued message its old place, and keeps what a cancelled consumer holds', async () => {
    const app = await (await setStage()).connect({ queues: { q: {} } });
    await app.send('q', [1, 2, 3, 4]);
    const consumer = await app.consume('q', { prefetch: 3 });
    const [first, , third] = await consumer.got(3);
    await consumer.cancel();
    third!.requeue();
    first!.requeue();

    expect(payloadsOf(await app.take('q', 3))).toEqual([1, 3, 4]);
  });

  it('forgets a message at once for a consumer without acks', async () => {
    const app = await (await setStage()).connect({ queues: { q: {} } });
    await app.send('q', [1, 2]);
    const consumer = await app.consume('q', { prefetch: 'no-ack' });
    (await consumer.got(2))[0]!.requeue();
    await consumer.close();

    expect(await app.counts('q')).toEqual({ messages: 0, consumers: 0 });
  });

  it('serves consumers in turn, or only the first with singleActiveConsumer', async () => {
    const app = await (
      await setStage()
    ).connect({ queues: { shared: {}, single: { singleActiveConsumer: true } } });
    const [a, b] = [await app.consume('shared'), await app.consume('shared')];
    const [active, standby] = [await app.consume('single'), await app.consume('single')];
    await app.send('shared', [1, 2, 3, 4]);
    await app.send('single', [1, 2]);

    expect([payloadsOf(await a.got(2)), payloadsOf(await b.got(2))]).toEqual([
      [1, 3],
      [2, 4],
    ]);
    (await active.got(2))[0]!.ack();
    await active.close();
    expect(payloadsOf(await standby.got(1))).toEqual([2]);
  });

  it('delivers by priority up to maxPriority, and equals in order', async () => {
    const app = await (await setStage()).connect({ queues: { ranked: { maxPriority: 2 }, plain: {} } });
    const priorities = [0, 2, 1, 9, undefined, 2];
    for (const [index, priority] of priorities.entries())
      for (const queue of ['ranked', 'plain']) await app.send(queue, [index], { priority });

    expect(payloadsOf(await app.take('ranked', 6))).toEqual([1, 3, 5, 2, 0, 4]);
    expect(payloadsOf(await app.take('plain', 6))).toEqual([0, 1, 2, 3, 4, 5]);
  });

  it('delivers each message of a quorum queue once, and one of high priority early', async () => {
    const app = await (await setStage()).connect({ queues: { q: { type: 'quorum' } } });
    const priorities = [0, 9, 9, 1, 5, 5, 4, 9, 9, 0];
    for (const [index, priority] of priorities.entries()) await app.send('q', [index], { priority });

    const order = payloadsOf(await app.take('q', 10));
    expect(order.toSorted((a, b) => a - b)).toEqual([...priorities.keys()]);
    // Before RabbitMQ 4, a quorum queue has no priorities.
    expect([[1, 2, 0, 4, 5, 3, 7, 8, 6, 9], [...priorities.keys()]]).toContainEqual(order);
  });

  it('refuses to purge a stream, and keeps its connection', async () => {
    const app = await (await setStage()).connect({ queues: { log: { type: 'stream' } } });

    await expect(app.runtime.admin.purge('log')).rejects.toThrow('is a stream, which cannot be purged');
    expect(app.events).not.toContain('connection.down');
  });

  it('loses the nested headers of a message in a stream', async () => {
    const app = await (await setStage()).connect({ queues: { log: { type: 'stream' } } });
    const consumer = await app.consume('log', { offset: 'first' });
    await app.send('log', [1], { headers: { n: 1.5, list: [1], table: { a: 1 } } });

    const [delivery] = await consumer.got(1);
    expect(delivery!.properties.headers).toEqual({ n: 1.5, 'x-stream-offset': 0 });
  });

  it('purges what is ready, and not what is held', async () => {
    const app = await (await setStage()).connect({ queues: { q: {} } });
    await app.send('q', [1, 2, 3]);
    const consumer = await app.consume('q', { prefetch: 1 });
    await consumer.got(1);

    expect(await app.runtime.transport.purge(unique('q'), never)).toBe(2);
    await consumer.close();
    expect(payloadsOf(await app.take('q', 1))).toEqual([1]);
  });

  it('lets each reader of a stream start at its own offset', async () => {
    const app = await (await setStage()).connect({ queues: { log: { type: 'stream' } } });
    await app.send('log', ['a', 'b', 'c']);
    const first = await app.consume('log', { offset: 'first' });
    const second = await app.consume('log', { offset: 1 });
    const next = await app.consume('log', { offset: 'next' });
    await app.send('log', ['d']);

    const read = (await first.got(4)).map((each) => [
      payloadOf(each),
      each.properties.headers['x-stream-offset'],
    ]);
    expect(read).toEqual([
      ['a', 0],
      ['b', 1],
      ['c', 2],
      ['d', 3],
    ]);
    expect(payloadsOf(await second.got(3))).toEqual(['b', 'c', 'd']);
    expect(payloadsOf(await next.got(1))).toEqual(['d']);
  });

  it('takes back what is unacked when the connection drops, and ignores a late ack', async () => {
    const stage = await setStage();
    const app = await stage.connect({ queues: { q: {} } });
    await app.send('q', [1]);
    const consumer = await app.consume('q');
    const [delivery] = await consumer.got(1);

    stage.dropConnections();
    await consumer.lost;
    delivery!.ack();

    expect(delivery!.held).toBe(false);
    expect(await app.send('q', [2])).toEqual(['confirmed']);
    await app.holds('q', 2);
    expect(await app.take('q', 2)).toMatchObject([{ redelivered: true }, { redelivered: false }]);
  });
});
