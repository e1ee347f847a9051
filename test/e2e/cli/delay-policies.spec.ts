import { RabbitConsumers, RabbitHealthIndicator, RabbitMonitor, type RabbitConfig } from 'nestjs-warren';
import { expect, it } from 'vitest';
import { startProxy } from '../../support/index.js';
import { api, testVhost, upTo } from '../../support/test-vhost.js';

const ladder = (suffix: string) => `warren.delay.v1.${suffix}`;

const shop: RabbitConfig = {
  exchanges: { events: {} },
  queues: { orders: { bindings: [{ exchange: 'events', routingKey: 'order.*' }] } },
};

async function underPolicy(definition: object | undefined, config = shop, kind = 'policies') {
  const place = await testVhost(config);
  const policy = { pattern: '.*', definition, 'apply-to': 'queues' };
  if (definition) await api('PUT', `${kind}/${place.vhost}/everything`, policy);
  const start = async () => {
    const { app, rabbit } = await place.startApp();
    const warnings: string[] = [];
    app.get(RabbitMonitor).events$.subscribe((event) => {
      if (event.type === 'broker.warning') warnings.push(event.reason);
    });
    const health = () => app.get(RabbitHealthIndicator).isHealthy().rabbitmq;
    return { app, rabbit, health, warned: () => warnings.join('\n') };
  };
  return { ...place, start };
}

const slowly = { timeout: 60_000 };

it('delivers under a policy that replaces the routing key, and health is down and suggests an override policy', async () => {
  const { start, broker, vhost } = await underPolicy({
    'dead-letter-exchange': 'amq.fanout',
    'dead-letter-routing-key': 'dead',
  });
  const { app, rabbit, health } = await start();

  await rabbit.publish('events', 'order.placed', 'delivered', { delay: '5s' });

  await expect
    .poll(health)
    .toMatchObject({ status: 'down', message: expect.stringContaining('sets dead-letter-routing-key') });
  expect((await broker.take('orders')).json).toBe('delivered');

  const [, pattern, definition] = /set_policy .* '(\S+)' '(\S+)'/.exec(health().message!)!;
  await api('PUT', `policies/${vhost}/shield`, {
    pattern,
    definition: JSON.parse(definition!),
    priority: 1000,
  });
  await app.close();
  const next = await start();
  await next.rabbit.publish('events', 'order.placed', 'overridden', { delay: '2s' });
  expect((await broker.take('orders')).json).toBe('overridden');
  expect(next.health().status).toBe('up');
});

it.each([
  ['message-ttl', { 'message-ttl': 500 }],
  ['overflow', { overflow: 'drop-head' }],
])('reports health down under a policy that sets %s', async (key, definition) => {
  const { rabbit, health } = await (await underPolicy(definition)).start();

  await rabbit.send('orders', 1, { delay: '1000s' });

  await expect.poll(() => health().message).toMatch(new RegExp(`sets ${key}.*set_policy`));
});

it('warns of orphans and of a gate that is stuck, and stays up', async () => {
  const queues = { full: { maxLength: 0, overflow: 'reject-publish' as const }, doomed: {} };
  const { start, broker } = await underPolicy(undefined, { queues });
  const { rabbit, health, warned } = await start();
  await Promise.all(upTo(40).map((n) => rabbit.send('full', n, { delay: 1 })));
  await broker.publish(ladder('out'), '', 'orphan', { headers: { 'x-warren-delay-target': 'queue.gone' } });

  await expect.poll(warned, slowly).toMatch(/orphans" holds 1 /);
  await expect.poll(warned, slowly).toMatch(/queue "full" are held up/);
  expect(health()).toMatchObject({ status: 'up', delays: [{ state: 'degraded' }, { state: 'degraded' }] });
}, 120_000);

it("keeps its queues, and an earlier process's wait queues, from expiring, and nothing comes early", async () => {
  const queues = { orders: { type: 'quorum' as const } };
  const { start, broker, fill, drain, names } = await underPolicy(
    { expires: 4000, 'delivery-limit': 3 },
    { queues },
    'operator-policies',
  );
  const earlier = await start();
  const sentAt = Date.now();
  await earlier.rabbit.send('orders', 'waited', { delay: '20s' });
  await fill('orders.dlq', 2);
  await earlier.app.close();

  const { warned } = await start();

  await expect.poll(() => broker.count('orders'), slowly).toBe(1);
  expect(Date.now() - sentAt).toBeGreaterThanOrEqual(20_000);
  expect(await names('queues')).toEqual(
    expect.arrayContaining(['wait.20000', 'gate.queue.orders', 'sink', 'orphans'].map(ladder)),
  );
  expect(warned()).toMatch(/sets expires/);
  const parked = new Set<number>();
  await expect
    .poll(async () => (await drain('orders.dlq')).reduce((all, n) => all.add(n), parked))
    .toEqual(new Set([0, 1]));
}, 120_000);

it('keeps a classic queue unless it states expires, and adds no queue to an app that never delays', async () => {
  const { start, names } = await underPolicy(
    { expires: 3000 },
    { queues: { idle: {}, brief: { expires: '1h' } } },
  );
  await start();

  await expect.poll(() => names('queues'), slowly).toEqual(['idle']);
});

it('warns that delays can be late after an outage long enough to be a restart', async () => {
  const { url, configure, start, broker } = await underPolicy(undefined);
  const proxy = await startProxy();
  await configure({ ...shop, connection: { url: new URL(new URL(url).pathname, proxy.url).href } });
  const earlier = await start();
  await earlier.rabbit.send('orders', 1, { delay: '1000s' });
  await earlier.app.close();
  const { rabbit, health, warned } = await start();
  await rabbit.send('orders', 2, { delay: 1 });
  await broker.take('orders');

  proxy.refuse();
  proxy.cut();
  await expect.poll(() => health().status).toBe('down');
  await expect(rabbit.send('orders', 3, { timeout: 2500 })).rejects.toMatchObject({ code: 'NOT_SENT' });
  proxy.heal();

  await expect.poll(warned).toMatch(/6 minutes late.*Mnesia/);
});

it('loses no copy whose binding was deleted, under a policy that sets an alternate exchange', async () => {
  const orders = { retry: { delays: [0] }, bindings: [{ exchange: 'events', routingKey: 'order.*' }] };
  const { start, broker, vhost } = await underPolicy(undefined, { ...shop, queues: { orders } });
  const definition = { 'alternate-exchange': 'amq.fanout' };
  await api('PUT', `policies/${vhost}/everything`, { pattern: '.*', definition, 'apply-to': 'exchanges' });
  const channel = await broker.channel();
  await channel.assertQueue('strays');
  await channel.bindQueue('strays', 'amq.fanout', '');
  const { app, rabbit } = await start();
  const retried: string[] = [];
  await app.get(RabbitConsumers).subscribe('orders', (order: string, { attempt }) => {
    if (attempt === 1) throw new Error('Not yet');
    retried.push(order);
  });
  await rabbit.publish('events', 'order.placed', 'first');
  await expect.poll(() => retried).toEqual(['first']);
  const binding = { 'x-match': 'all-with-x', 'x-warren-delay-target': 'queue.orders' };
  await channel.unbindQueue('orders', ladder('level.now'), '', binding);

  await rabbit.publish('events', 'order.placed', 'second');

  await expect.poll(() => retried).toEqual(['first', 'second']);
  expect(await broker.count('strays')).toBe(0);
});
