import { Injectable } from '@nestjs/common';
import { Subscribe, type RabbitContext } from 'nestjs-warren';
import { describe, expect, it } from 'vitest';
import { migrate, oldQueue } from './queue-to-migrate.js';
import { FOREIGN, sendForeign, peekForeign } from '../../support/foreign-message.js';
import { managed, upTo } from '../../support/test-vhost.js';

@Injectable()
class Orders {
  readonly seen: RabbitContext[] = [];

  @Subscribe('orders', { routingKey: 'order.*' })
  handle(_: unknown, ctx: RabbitContext) {
    this.seen.push(ctx);
  }
}

describe('warren migrate', () => {
  it('makes a classic queue and its parking queue quorum queues, and keeps the order in both', async () => {
    const { warren, broker, fill, drain, names } = await oldQueue({ type: 'quorum' });
    await (await broker.channel()).assertQueue('orders.dlq');
    await fill('orders', 1000);
    await fill('orders.dlq', 3);

    const { code, stderr, json } = await warren(...migrate, '--json');

    expect(stderr).toContain('type (x-queue-type) is "classic" on the broker, and "quorum" in the file');
    expect(stderr).toMatch(/TTL starts again.*directly to the queue can briefly be unroutable/s);
    expect(code).toBe(0);
    expect(json().migrated).toMatchObject([
      { queue: 'orders.dlq', messages: 3 },
      { queue: 'orders', messages: 1000 },
    ]);
    expect(await warren('diff', ...managed)).toMatchObject({ code: 0 });
    expect([await names('queues'), await names('exchanges')]).toEqual([['orders', 'orders.dlq'], ['events']]);
    expect([await drain('orders'), await drain('orders.dlq')]).toEqual([upTo(1000), upTo(3)]);
    expect((await warren(...migrate)).stdout).toContain('Nothing to do');
  });

  it('fixes a TOPOLOGY_MISMATCH, and the handler gets each message as it was published', async () => {
    const { warren, broker, startApp } = await oldQueue({ messageTtl: '2h' }, { messageTtl: 3_600_000 });
    const properties = {
      messageId: 'o-1',
      correlationId: 'c-1',
      contentType: 'application/json',
      type: 'placed',
      appId: 'shop',
      replyTo: 'replies',
      userId: 'guest',
      priority: 3,
      deliveryMode: 2,
      timestamp: 1_700_000_000,
      expiration: '600000',
      headers: { tenant: 'eu', nested: { list: [1, 'two', true] }, bytes: Buffer.of(0, 255) },
    };
    await broker.publish('events', 'order.placed', { id: 1 }, properties);
    await expect(startApp(Orders)).rejects.toThrow('warren migrate');

    expect(await warren('migrate', 'orders', '--bindings-in-file', '--yes')).toMatchObject({ code: 0 });

    const { seen } = (await startApp(Orders)).app.get(Orders);
    await expect.poll(() => seen).toHaveLength(1);
    expect(seen[0]).toMatchObject({ exchange: 'events', routingKey: 'order.placed', attempt: 1, properties });
  });

  it("keeps the bytes of another language's headers and properties", async () => {
    const { warren, url } = await oldQueue({ type: 'quorum' });
    await sendForeign('orders', url);

    expect(await warren(...migrate)).toMatchObject({ code: 0 });

    expect(await peekForeign('orders', url)).toEqual(FOREIGN);
  });

  it('keeps a delayed message that is not due yet', async () => {
    const { warren, configure, startApp, broker } = await oldQueue({});
    const { rabbit } = await startApp();
    await rabbit.send('orders', 1, { delay: 1 });
    await expect.poll(() => broker.count('orders')).toBe(1);
    await rabbit.send('orders', 2, { delay: '4s' });
    await configure({ queues: { orders: { maxLength: 100 } } });

    expect(await warren('migrate', 'orders', '--bindings-in-file', '--yes')).toMatchObject({ code: 0 });

    expect((await broker.takeMany('orders', 2)).map(({ json }) => json)).toEqual([1, 2]);
  });

  it('dead-letters a moved message with its original routing key when it expires', async () => {
    const { warren, broker } = await oldQueue({ messageTtl: 1, deadLetter: { exchange: 'amq.topic' } });
    const channel = await broker.channel();
    await channel.assertQueue('due');
    await channel.bindQueue('due', 'amq.topic', 'order.placed');
    await broker.publish('events', 'order.placed', 7);

    expect(await warren(...migrate)).toMatchObject({ code: 0 });

    expect((await broker.take('due')).json).toBe(7);
  });

  it('first declares the configured dead-letter exchanges and queues, and nothing else', async () => {
    const { warren, configure, fill, broker, names } = await oldQueue({});
    await fill('orders', 2);
    await configure({
      exchanges: { dlx: { alternateExchange: 'rest' }, rest: { type: 'fanout' } },
      queues: {
        orders: { messageTtl: 1, deadLetter: { exchange: 'dlx' } },
        wait: {
          bindings: [{ exchange: 'rest' }],
          messageTtl: 1,
          deadLetter: { exchange: '', routingKey: 'due' },
        },
        due: {},
        unrelated: {},
      },
    });

    expect(await warren(...migrate)).toMatchObject({ code: 0 });

    expect(await names('queues')).toEqual(['due', 'orders', 'wait']);
    expect((await broker.takeMany('due', 2)).map(({ json }) => json)).toEqual([0, 1]);
  });

  it.each([
    ['quorum', 'classic'],
    ['classic', 'stream'],
  ] as const)('makes a %s queue a %s one', async (from, type) => {
    const { warren, fill, broker } = await oldQueue({ type }, { arguments: { 'x-queue-type': from } });
    await fill('orders', 300);

    expect(await warren('migrate', 'orders', '--bindings-in-file', '--yes')).toMatchObject({ code: 0 });

    expect(await warren('diff', ...managed)).toMatchObject({ code: 0 });
    await expect.poll(() => broker.count('orders')).toBe(300);
  });
});
