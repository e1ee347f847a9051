import { defineMessage } from 'nestjs-warren';
import { MemoryBroker } from 'nestjs-warren/testing';
import { describe, expect, it } from 'vitest';
import { appOn, codeOf, payloads } from '../../support/memory-app.js';

const config = {
  exchanges: { shop: { name: 'prod.shop' } },
  queues: {
    orders: { name: 'prod.orders', maxPriority: 5, bindings: [{ exchange: 'shop', routingKey: 'order.#' }] },
    mail: { retry: { delays: ['1s'] } },
  },
};

async function shop(more = {}) {
  const broker = new MemoryBroker();
  return { broker, ...(await appOn(broker, config, more)) };
}

describe('published', () => {
  it('gives decoded messages under their keys, also those that are consumed or still delayed', async () => {
    const { broker, rabbit, consumers } = await shop();
    await consumers.subscribe('orders', () => {});
    const { messageId } = await rabbit.publish('shop', 'order.placed', { id: 1 }, { headers: { a: 1 } });
    await rabbit.publish('shop', 'order.late', { id: 2 }, { delay: 1_802_503, headers: { b: 2 } });
    await rabbit.send('orders', 'hi', { delay: '1s', priority: 5 });
    await broker.idle();

    expect(broker.published()).toMatchObject([
      { exchange: 'shop', routingKey: 'order.placed', payload: { id: 1 }, delay: 0, messageId },
      { exchange: 'shop', routingKey: 'order.late', payload: { id: 2 }, delay: 1_802_503 },
      { exchange: '', routingKey: 'orders', payload: 'hi', delay: 1000, properties: { priority: 5 } },
    ]);
    expect(broker.published().map(({ headers }) => headers)).toEqual([{ a: 1 }, { b: 2 }, {}]);
  });

  it('filters by exchange, topic pattern and queue, by key or by name', async () => {
    const { broker, rabbit } = await shop();
    await rabbit.publish('shop', 'order.placed', 1);
    await rabbit.publish('shop', 'order.eu.paid', 2);
    await rabbit.send('orders', 3);
    await rabbit.send('mail', 4);
    const found = (filter: object) => payloads(broker.published(filter));

    expect([found({ exchange: 'shop' }), found({ exchange: 'prod.shop' })]).toEqual([
      [1, 2],
      [1, 2],
    ]);
    expect([found({ queue: 'orders' }), found({ queue: 'prod.orders' })]).toEqual([[3], [3]]);
    expect(found({ routingKey: 'order.*' })).toEqual([1]);
    expect(found({ exchange: 'shop', routingKey: '#.paid' })).toEqual([2]);
  });

  it('takes a contract as a filter, and then knows the type of the payload', async () => {
    const { broker, rabbit } = await shop();
    const paid = defineMessage<{ id: number }>({ exchange: 'shop', routingKey: 'order.paid' });
    broker.refuseNext(paid);
    await rabbit.publish('shop', 'order.placed', { id: 1 });
    expect(await codeOf(rabbit.publish(paid, { id: 2 }))).toBe('REFUSED');
    await rabbit.publish(paid, { id: 3 });
    expect(broker.published(paid).map(({ payload }) => payload.id)).toEqual([3]);
  });

  it('leaves out what failed or was rolled back, and the copies for retries and parking', async () => {
    const { broker, rabbit, consumers } = await shop();
    await consumers.subscribe('mail', () => Promise.reject(new Error('No luck')));
    expect(await codeOf(rabbit.publish('shop', 'nobody.listens', 'unroutable'))).toBe('UNROUTABLE');
    const rolledBack = rabbit.transaction((tx) => {
      void tx.publish('shop', 'order.placed', 'rolled back');
      throw new Error('Changed my mind');
    });
    await expect(rolledBack).rejects.toThrow('Changed my mind');
    await rabbit.send('mail', 'doomed');
    await broker.advance('1m');

    expect(payloads(broker.messages('mail.dlq'))).toEqual(['doomed']);
    expect(payloads(broker.published())).toEqual(['doomed']);
  });

  it("decodes with the app's codecs, and gives the bytes where that fails", async () => {
    const csv = {
      encode: (row: string[]) => Buffer.from(row.join()),
      decode: (b: Buffer) => String(b).split(','),
    };
    const { broker, rabbit } = await shop({ codecs: { 'text/csv': csv } });
    await rabbit.send('mail', ['a', 'b'], { contentType: 'text/csv' });
    await rabbit.send('mail', Buffer.from('{'), { contentType: 'application/json' });
    expect(payloads(broker.published())).toEqual([['a', 'b'], Buffer.from('{')]);
    expect(payloads(broker.messages('mail'))).toEqual([['a', 'b'], Buffer.from('{')]);
  });

  it.each([{ routingkey: 'a' }, { exchange: /shop/ }, 'shop', null, new Map()])(
    'refuses the filter %j',
    (filter) => {
      const broker = new MemoryBroker();
      expect(() => broker.published(filter as never)).toThrow(/a filter is a contract, or an object/);
      expect(() => broker.refuseNext(filter as never)).toThrow(/a filter is a contract, or an object/);
    },
  );
});

describe('messages', () => {
  it('lists a queue in the order of delivery, and neither takes nor exposes its messages', async () => {
    const { broker, rabbit, consumers } = await shop();
    await rabbit.publish('shop', 'order.placed', 'plain');
    await rabbit.publish('shop', 'order.placed', 'urgent', { priority: 5 });
    for (const { content } of [...broker.messages('orders'), ...broker.published()]) content.fill(0);
    expect(payloads(broker.messages('prod.orders'))).toEqual(['urgent', 'plain']);

    const handled: unknown[] = [];
    await consumers.subscribe('orders', (payload) => handled.push(payload));
    await broker.idle();
    expect([handled, broker.messages('orders')]).toEqual([['urgent', 'plain'], []]);
  });

  it('shows a parked message with its original exchange and routing key, and RabbitAdmin can replay it', async () => {
    const { broker, rabbit, consumers, admin } = await shop();
    let runs = 0;
    await consumers.subscribe('orders', (_, ctx) => ++runs === 1 && ctx.park('Out of stock'));
    await rabbit.publish('shop', 'order.placed', 1, { delay: '1m' });
    await broker.advance('1m');
    expect(broker.messages('orders.dlq')).toMatchObject([{ exchange: 'shop', routingKey: 'order.placed' }]);

    expect(await admin.deadLetters('orders').replay()).toBe(1);
    await broker.idle();
    expect([runs, broker.messages('orders.dlq')]).toEqual([2, []]);
  });

  it('lists the existing queues when asked for an unknown one', async () => {
    expect(() => new MemoryBroker().messages('orders')).toThrow(/It has none: call app.init\(\) first/);
    const { broker, rabbit } = await shop();
    await rabbit.send('mail', 1, { delay: '1s' });
    expect(() => broker.messages('order')).toThrow('no queue "order". It has "prod.orders", "mail".');
  });
});

describe('refuseNext', () => {
  it('refuses the next publish that matches, and no other', async () => {
    const { broker, rabbit } = await shop();
    broker.refuseNext({ routingKey: '*.paid' });
    const outcomes = [];
    for (const [n, key] of ['order.placed', 'order.paid', 'order.paid'].entries())
      outcomes.push(await codeOf(rabbit.publish('shop', key, n)));
    expect(outcomes).toEqual(['ok', 'REFUSED', 'ok']);
    expect(payloads(broker.messages('orders'))).toEqual([0, 2]);
    expect(payloads(broker.published())).toEqual([0, 2]);
  });

  it('also applies to a delayed message, a request and one message of a batch', async () => {
    const { broker, rabbit } = await shop();
    for (let n = 0; n < 3; n++) broker.refuseNext({ queue: 'mail' });
    expect(await codeOf(rabbit.send('mail', 1, { delay: '1h' }))).toBe('REFUSED');
    expect(await codeOf(rabbit.request('', 'mail', 2))).toBe('REFUSED');
    const batch = ['orders', 'mail'].map((routingKey) => ({ exchange: '', routingKey, payload: routingKey }));
    expect(await codeOf(rabbit.publishBatch(batch))).toBe('BATCH_FAILED');
    expect(payloads(broker.published())).toEqual(['orders']);
  });
});

describe('dropConnections', () => {
  it('redelivers what was unacked, under the same id', async () => {
    const { broker, rabbit, consumers } = await shop();
    const seen: unknown[] = [];
    await consumers.subscribe('mail', (_, { messageId, redelivered }) => {
      seen.push([messageId, redelivered]);
      if (!redelivered) broker.dropConnections();
    });
    await rabbit.send('mail', 1, { messageId: 'm' });
    await broker.advance('1m');
    expect(seen).toEqual([
      ['m', false],
      ['m', true],
    ]);
    expect(broker.messages('mail')).toEqual([]);
  });

  it('keeps the app disconnected for the downtime, in which a publish waits or fails at its deadline', async () => {
    const { broker, rabbit, monitor } = await shop();
    const states = () => monitor.status().connections.map(({ state }) => state);
    broker.dropConnections('1m');
    const hasty = codeOf(rabbit.send('mail', 'hasty'));
    const patient = codeOf(rabbit.send('mail', 'patient', { timeout: '2m' }));

    await broker.advance('59s');
    expect([await hasty, states(), broker.published()]).toEqual(['NOT_SENT', ['down', 'down'], []]);
    await broker.advance('1s');
    expect([await patient, states()]).toEqual(['ok', ['up', 'up']]);
    expect(payloads(broker.messages('mail'))).toEqual(['patient']);
  });

  it('connects an app that starts during the downtime only when that is over', async () => {
    const broker = new MemoryBroker();
    broker.dropConnections('1m');
    const { monitor } = await appOn(broker, { ...config, connection: { waitForBroker: false } });
    await broker.advance('59s');
    expect(monitor.status().connections[0].state).toBe('connecting');
    await broker.advance('1s');
    expect(monitor.status().connections[0].state).toBe('up');
  });

  it('lets an app shut down during the downtime, with nobody to advance time', async () => {
    const { broker, rabbit, close } = await shop();
    broker.dropConnections('1d');
    const waiting = codeOf(rabbit.send('mail', 1, { timeout: '1h' }));
    await close();
    expect(await waiting).toBe('NOT_SENT');
  });
});
