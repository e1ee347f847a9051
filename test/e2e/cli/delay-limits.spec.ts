import { RabbitMonitor, type RabbitConfig } from 'nestjs-warren';
import { expect, it } from 'vitest';
import { api, testVhost, upTo } from '../../support/test-vhost.js';

const DAY = 86_400_000;

it('fits ten queues and any delay up to 30 days, at any priority, into a vhost of 100 queues', async () => {
  const queues = upTo(10).map((n) => [`q${n}`, { bindings: [{ exchange: 'events', routingKey: `k${n}` }] }]);
  const config: RabbitConfig = {
    declare: false,
    delays: { precision: '1s' },
    exchanges: { events: {} },
    queues: Object.fromEntries(queues),
  };
  const { warren, startApp, broker, vhost } = await testVhost(config);
  await api('PUT', `vhost-limits/${vhost}/max-queues`, { value: 100 });

  expect(await warren('apply', '--max-delay', '30d')).toMatchObject({ code: 0 });

  const { rabbit } = await startApp();
  for (const n of upTo(60)) {
    const deliverAt = Date.now() + Math.floor(30 * DAY * 0.83 ** n);
    await rabbit.publish('events', `k${1 + (n % 9)}`, n, { deliverAt, priority: n % 10 });
  }
  const sentAt = Date.now();
  await rabbit.send('q0', 'rounded up', { delay: 2001, priority: 9 });
  expect((await broker.take('q0')).json).toBe('rounded up');
  expect(Date.now() - sentAt).toBeGreaterThanOrEqual(3000);
}, 180_000);

const shop: RabbitConfig = {
  exchanges: { events: {} },
  queues: {
    full: {
      maxLength: 0,
      overflow: 'reject-publish',
      bindings: [{ exchange: 'events', routingKey: '*.full' }],
    },
    healthy: { bindings: [{ exchange: 'events', routingKey: 'healthy.*' }] },
  },
};

it("delivers delayed messages to an exchange's other queues while one is full and no app runs", async () => {
  const { startApp, broker } = await testVhost(shop);
  const { app, rabbit } = await startApp();

  await Promise.all(upTo(40).map((n) => rabbit.publish('events', 'only.full', n, { delay: '1s' })));
  await rabbit.publish('events', 'healthy.only', 'on time', { delay: '3s' });
  await app.close();

  expect((await broker.take('healthy')).json).toBe('on time');
});

it('delivers to the healthy queue what is also meant for the full one', async () => {
  const { startApp, broker } = await testVhost(shop);
  const { rabbit } = await startApp();

  await Promise.all(upTo(50).map((n) => rabbit.publish('events', 'healthy.full', n, { delay: '1s' })));

  const seen = new Set<number>();
  await (await broker.channel()).consume('healthy', (got) => seen.add(Number(got?.content)), { noAck: true });
  await expect.poll(() => seen).toEqual(new Set(upTo(50)));
});

it('uses the main gate under declare: false, where an earlier release has applied the file', async () => {
  const { warren, startApp, broker, names } = await testVhost({ ...shop, declare: false });
  await warren('apply', '--max-delay', '1ms');
  for (const name of await names('queues'))
    if (/\.(gate\.(limited|unmatched)|unroutable|probe)/.test(name)) await broker.deleteQueue(name);
  const { rabbit } = await startApp();

  await rabbit.publish('events', 'healthy.full', 'arrives', { delay: 1 });
  await rabbit.publish('events', 'unbound', 'is accepted', { delay: 1 });

  expect((await broker.take('healthy')).json).toBe('arrives');
});

it("keeps a delayed message that no binding matches, and delivers one that another service's binding matches", async () => {
  const { startApp, broker } = await testVhost({ exchanges: { events: {} } });
  const { app, rabbit } = await startApp();
  const warnings: string[] = [];
  app.get(RabbitMonitor).events$.subscribe((event) => {
    if (event.type === 'broker.warning') warnings.push(event.reason);
  });
  const channel = await broker.channel();
  await channel.assertQueue('theirs');
  await channel.bindQueue('theirs', 'events', 'bound');

  await rabbit.publish('events', 'unbound', 'may be dropped', { delay: 100, mandatory: false });
  await rabbit.publish('events', 'unbound', 'kept', { delay: 100 });
  await Promise.all(upTo(50).map((n) => rabbit.publish('events', 'bound', n, { delay: 100 })));

  expect((await broker.takeMany('theirs', 50)).map(({ json }) => json)).toEqual(upTo(50));
  await expect.poll(() => warnings.join()).toMatch(/"unbound".*warren\.delay\.v1\.unroutable/);
  expect(await broker.take('warren.delay.v1.unroutable')).toMatchObject({
    json: 'kept',
    headers: { 'x-original-exchange': 'events', 'x-original-routingKey': 'unbound' },
  });
  expect(await broker.count('warren.delay.v1.unroutable')).toBe(0);
});
