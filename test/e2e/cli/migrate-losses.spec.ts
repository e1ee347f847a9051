import { setTimeout } from 'node:timers/promises';
import { describe, expect, it, onTestFinished } from 'vitest';
import { AT_LEAST_ONCE } from '../../../src/topology/declaration.js';
import { startProxy } from '../../support/index.js';
import { migrate, oldQueue } from './queue-to-migrate.js';
import { upTo } from '../../support/test-vhost.js';

describe('warren migrate', () => {
  it('keeps a quorum queue whose undelivered dead letters the statistics do not show yet', async () => {
    const { warren, fill, definitions } = await oldQueue(
      { messageTtl: '1h' },
      {
        messageTtl: 1,
        deadLetterExchange: 'amq.direct',
        arguments: { 'x-queue-type': 'quorum', ...AT_LEAST_ONCE },
      },
    );
    await fill('orders', 5);

    expect(await warren(...migrate)).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('no queue has accepted 5 of its dead letters'),
    });
    expect((await definitions()).queues).toContainEqual(
      expect.objectContaining({ name: 'orders', arguments: expect.objectContaining(AT_LEAST_ONCE) }),
    );
  });

  it('keeps the expiration of a message, and the routing key and CC that it is dead-lettered with', async () => {
    const { warren, broker, configure } = await oldQueue({});
    await configure({
      exchanges: { events: {}, dlx: {} },
      queues: {
        orders: {
          bindings: [{ exchange: 'events', routingKey: 'order.*' }],
          deadLetter: { exchange: 'dlx' },
        },
        byKey: { bindings: [{ exchange: 'dlx', routingKey: 'order.placed' }] },
        byCc: { bindings: [{ exchange: 'dlx', routingKey: 'audit' }] },
      },
    });
    await broker.publish('events', 'order.placed', 1, { CC: 'audit', expiration: 60_000 });
    const notes = {
      'x-warren-queue': 'orders',
      'x-original-routingKey': 'order.placed',
      'x-warren-cc': ['audit'],
    };
    // This is how a retried message looks in a queue that has its own dead-letter routing key.
    await broker.send('orders', 2, { expiration: 60_000, headers: notes });

    expect(await warren(...migrate)).toMatchObject({ code: 0 });

    const channel = await broker.channel();
    for (const json of [1, 2]) {
      const moved = await channel.get('orders');
      expect(moved).toMatchObject({ properties: { expiration: '60000' } });
      if (moved) channel.reject(moved, false);
      for (const queue of ['byKey', 'byCc']) {
        expect(await broker.take(queue)).toMatchObject({
          json,
          headers: { 'x-first-death-queue': 'orders' },
        });
      }
    }
  });

  it('lets no message expire in the holding queue', async () => {
    const { warren, broker, fill, drain } = await oldQueue({ maxLength: 100 });
    await fill('orders', 3, () => ({ expiration: 60_000 }));
    const channel = await broker.channel();
    const seen: unknown[] = [];
    await channel.assertExchange('orders.warren-migrate.out', 'fanout');
    const { queue: spy } = await channel.assertQueue('', { exclusive: true });
    await channel.bindQueue(spy, 'orders.warren-migrate.out', '');
    await channel.consume(spy, (copy) => seen.push(copy?.properties.expiration), { noAck: true });

    expect(await warren(...migrate)).toMatchObject({ code: 0 });

    expect(seen).toEqual([undefined, undefined, undefined]);
    expect(await drain('orders')).toEqual(upTo(3));
  });

  it('keeps a new queue alive whose expires is shorter than the move', async () => {
    const { warren, url, fill, broker } = await oldQueue({ expires: '2s' });
    await fill('orders', 5);
    const channel = await broker.channel();
    const stop = new AbortController();
    // The holding queue is deleted only when it is idle, so sending to it prolongs the migration.
    const prolong = async () => {
      for (
        const until = Date.now() + 3000;
        Date.now() < until && !stop.signal.aborted;
        await setTimeout(20)
      ) {
        channel.sendToQueue('orders.warren-migrate.held', Buffer.from('9'));
      }
    };
    onTestFinished(() => stop.abort());
    const proxy = await startProxy(url);
    proxy.when('toBroker', 'orders.warren-migrate.back', () => void prolong());

    expect(await warren(...migrate, '--url', proxy.url)).toMatchObject({ code: 0 });
    expect((await broker.take('orders')).json).toBe(0);
  });
});
