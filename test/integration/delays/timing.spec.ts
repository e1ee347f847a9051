import { expect, it } from 'vitest';
import { failureOf, upTo } from '../../support/failure.js';
import { startShop } from '../publishing/orders-app.js';
import { declared, startApp, unique } from '../../support/index.js';
import { ladder, listen, skipWaits } from '../../support/delay-ladder.js';

it('is never early, for a delay or a time', async () => {
  const { app, rabbit } = await startShop();
  const arrived = await listen(app, 'orders');
  const delays = [1, 20, 21, 300, 321];
  // The first use declares the queues, which would hide a wait that is too short.
  await Promise.all(delays.map((delay) => rabbit.send('orders', 0, { delay })));

  for (const delay of upTo(4).flatMap(() => delays))
    await rabbit.send('orders', Date.now() + delay, { delay });
  const due = new Date(Date.now() + 1500);
  await Promise.all(
    [due, due.getTime(), due.toISOString()].map((deliverAt) => rabbit.send('orders', +due, { deliverAt })),
  );

  expect((await arrived(28)).filter(({ payload, at }) => at < payload)).toEqual([]);
});

it('lets a short delay overtake a long one, of up to a year', async () => {
  const { rabbit, broker } = await startShop();

  await rabbit.send('orders', 'year', { delay: '366d' });
  await rabbit.send('orders', 'minutes', { delay: 600_020 });
  await rabbit.send('orders', 'short', { delay: 20 });

  expect((await broker.take(unique('orders'))).json).toBe('short');
  expect(await broker.count(ladder('wait.30000000000'))).toBe(1);
  expect(await broker.count(ladder('wait.600000'))).toBe(1);
});

it('sends a message that is due at once, and declares nothing for it', async () => {
  const { rabbit, received } = await startShop();

  await rabbit.send('orders', 1, { delay: 0 });
  await rabbit.send('orders', 2, { deliverAt: '2020-01-01T00:00:00+02:00' });

  expect(await received()).toEqual([1, 2]);
  expect(declared().exchanges).toEqual([unique('events')]);
});

it('arrives as it was published, in order among equal delays, from a batch or a transaction too', async () => {
  const { app, rabbit } = await startShop();
  const arrived = await listen(app, 'orders');
  const options = { delay: 10, correlationId: 'c', priority: 3, headers: { tenant: 'a' } };

  const ids = await rabbit.publishBatch(
    upTo(30).map((payload) => ({ exchange: 'events', routingKey: 'order.paid', payload, ...options })),
  );
  ids.push(await rabbit.transaction((tx) => tx.publish('events', 'order.paid', 30, options)));

  expect(await arrived(31)).toMatchObject(
    ids.map(({ messageId }, payload) => ({
      payload,
      ctx: {
        messageId,
        correlationId: 'c',
        exchange: unique('events'),
        routingKey: 'order.paid',
        headers: { tenant: 'a' },
        properties: { priority: 3, deliveryMode: 2 },
        attempt: 1,
      },
    })),
  );
});

it('needs no running app, and uses the bindings that exist when the message is due', async () => {
  const { rabbit, broker, close } = await startShop();
  await rabbit.publish('events', 'invoice.sent', 'later', { delay: '1h' });
  await close();
  await startApp({
    config: {
      exchanges: { events: {} },
      queues: { invoices: { bindings: [{ exchange: 'events', routingKey: 'invoice.*' }] } },
    },
  }).then((other) => other.close());

  await skipWaits(broker, 'wait.3000000', 'wait.600000');

  expect((await broker.take(unique('invoices'))).json).toBe('later');
});

it('reaches a queue whose name is as long as a name can be', async () => {
  const name = unique('é'.repeat(117));
  const { rabbit, broker } = await startShop({ queues: { long: { name } } });

  await rabbit.send('long', 1, { delay: 1 });

  expect((await broker.take(name)).json).toBe(1);
});

it('fails as a direct publish would for a missing or an internal target', async () => {
  const { rabbit } = await startShop({ exchanges: { inner: { internal: true } } });

  const failures = await Promise.all([
    failureOf(rabbit.send(unique('absent'), 1, { delay: 1 })),
    failureOf(rabbit.publish(unique('absent'), 'key', 1, { delay: 1 })),
    failureOf(rabbit.publish('inner', 'key', 1, { delay: 1 })),
  ]);

  expect(failures.map(({ code }) => code)).toEqual(['UNROUTABLE', 'REFUSED', 'REFUSED']);
  expect(declared().queues.filter((name) => name.startsWith(ladder('')))).toEqual([]);
});
