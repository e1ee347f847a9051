import { expect, it } from 'vitest';
import { upTo } from '../../support/failure.js';
import { startShop } from '../publishing/orders-app.js';
import { startApp, unique } from '../../support/index.js';
import { ladder, skipWaits } from '../../support/delay-ladder.js';

/** More than the 32 undeliverable messages that stop a queue's dead-lettering. */
const MANY = 40;

it('lets no full, deleted or unbound target hold up another, and keeps undeliverable messages', async () => {
  const { rabbit, broker } = await startShop({
    exchanges: { closed: { type: 'fanout' }, doomed: { type: 'fanout' } },
    queues: {
      doomed: { bindings: [{ exchange: 'doomed' }] },
      jammed: { maxLength: 0, overflow: 'reject-publish', bindings: [{ exchange: 'closed' }] },
    },
  });
  const options = { delay: '1000s' };
  const troubled = [
    () => rabbit.send('full', 'for a full queue', options),
    () => rabbit.publish('closed', '', 'for an exchange with a full queue', options),
    () => rabbit.publish('events', 'unbound', 'for no binding', options),
    () => rabbit.send('doomed', 'for a deleted queue', options),
    () => rabbit.publish('doomed', '', 'for a deleted exchange', options),
  ];
  await Promise.all(troubled.flatMap((publish) => upTo(MANY).map(publish)));
  await rabbit.send('orders', 'sent', options);
  await rabbit.publish('events', 'order.paid', 'published', options);
  await broker.deleteQueue(unique('doomed'));
  await broker.deleteExchange(unique('doomed'));

  await skipWaits(broker, ...upTo(troubled.length * MANY + 2).map(() => 'wait.1000000'));

  const payloadsIn = async (queue: string, count: number) =>
    new Set((await broker.takeMany(queue, count)).map(({ json }) => json));
  expect(await payloadsIn(unique('orders'), 2)).toEqual(new Set(['sent', 'published']));
  expect(await payloadsIn(ladder('orphans'), 2 * MANY)).toEqual(
    new Set(['for a deleted queue', 'for a deleted exchange']),
  );
  expect(await broker.count(ladder('orphans'))).toBe(0);
});

it('binds a target that was deleted again at the next start', async () => {
  const { rabbit, broker, close } = await startShop();
  await rabbit.send('orders', 'sent', { delay: '1000s' });
  await rabbit.publish('events', 'order.paid', 'published', { delay: '1000s' });
  await close();
  await broker.deleteQueue(unique('orders'));
  await broker.deleteExchange(unique('events'));

  await startApp({
    config: {
      exchanges: { events: {} },
      queues: { orders: { bindings: [{ exchange: 'events', routingKey: '#' }] } },
    },
  });
  await skipWaits(broker, 'wait.1000000', 'wait.1000000');

  const messages = await broker.takeMany(unique('orders'), 2);
  expect(new Set(messages.map(({ json }) => json))).toEqual(new Set(['published', 'sent']));
});

it('delivers a message whose gate was deleted', async () => {
  const { rabbit, broker } = await startShop();
  await rabbit.send('orders', 1, { delay: '1000s' });

  await broker.deleteQueue(ladder(`gate.queue.${unique('orders')}`));
  await skipWaits(broker, 'wait.1000000');

  expect((await broker.take(unique('orders'))).json).toBe(1);
});

it('never confirms a message for a wait queue that was deleted, and declares that again', async () => {
  const { rabbit, broker } = await startShop();
  await rabbit.send('orders', 'lost with its queue', { delay: '1000s' });
  await broker.deleteQueue(ladder('wait.1000000'));

  const [first] = await Promise.allSettled([rabbit.send('orders', 1, { delay: '1000s' })]);
  await rabbit.send('orders', 2, { delay: '1000s' });

  expect(await broker.count(ladder('wait.1000000'))).toBe(first.status === 'fulfilled' ? 2 : 1);
});

it("hands a key that matches nothing to the exchange's alternate, and routes by CC too", async () => {
  const { rabbit, broker } = await startShop({
    exchanges: { events: { alternateExchange: 'rest' }, rest: { type: 'fanout' } },
    queues: { strays: { bindings: [{ exchange: 'rest' }] } },
  });

  await rabbit.publish('events', 'unbound', 'stray', { delay: 1 });
  await rabbit.publish('events', 'unbound', 'copied', { delay: 1, headers: { CC: ['order.paid'] } });

  expect((await broker.take(unique('strays'))).json).toBe('stray');
  expect((await broker.take(unique('orders'))).json).toBe('copied');
});
