import { RabbitAdmin, RabbitConsumers, RabbitMonitor } from 'nestjs-warren';
import { expect, it } from 'vitest';
import { declared, observe, startApp, startProxy, unique } from '../../support/index.js';

const bound = (key: string, routingKey = key) => ({
  name: unique(key),
  bindings: [{ exchange: 'events', routingKey }],
});

async function start(connection = {}) {
  const proxy = await startProxy();
  const { app, rabbit, close } = await startApp({
    config: {
      connection: { url: proxy.url, ...connection },
      defaults: { retry: false },
      exchanges: { events: {} },
      queues: { orders: {} },
    },
  });
  const states = () =>
    app
      .get(RabbitMonitor)
      .status()
      .connections.map(({ state }) => state);
  return {
    app,
    rabbit,
    close,
    proxy,
    admin: app.get(RabbitAdmin),
    broker: await observe(),
    disconnect: async () => {
      proxy.refuse();
      proxy.cut();
      await expect.poll(states).toEqual(['down', 'down']);
    },
    reconnect: async () => {
      proxy.heal();
      await expect.poll(states).toEqual(['up', 'up']);
    },
  };
}

it('declares a queue that is then known by its key, inherits the defaults, and can be consumed', async () => {
  const { app, admin, rabbit, broker } = await start();

  await admin.declare({ queues: { late: bound('late') } });
  await admin.declare({ queues: { late: bound('late') } });
  await app.get(RabbitConsumers).subscribe('late', () => Promise.reject(new Error('No good')));
  await rabbit.publish('events', 'late', 1);
  await rabbit.send('late', 2);

  const parked = await broker.takeMany(unique('late.dlq'), 2);
  expect(parked.map(({ json, headers }) => [json, headers['x-warren-attempts']])).toEqual([
    [1, 1],
    [2, 1],
  ]);
});

it('redeclares after a reconnect everything that was declared at run time, also by concurrent calls', async () => {
  const { admin, rabbit, broker, disconnect, reconnect } = await start();
  const tenant = { name: unique('tenant'), bindings: [{ exchange: 'events', routingKey: '#' }] };
  const inner = { name: unique('inner'), bindings: [{ exchange: 'tenant', routingKey: '#' }] };
  await Promise.all([
    admin.declare({ exchanges: { tenant }, queues: { inner } }),
    admin.declare({ queues: { own: { ...bound('own', '#'), exclusive: true } } }),
  ]);

  await disconnect();
  await broker.deleteQueue(unique('inner'));
  await broker.deleteExchange(unique('tenant'));
  await expect.poll(() => broker.queueExists(unique('own'))).toBe(false);
  await reconnect();
  await rabbit.publish('events', 'any', 1);

  await expect.poll(() => admin.inspect('inner')).toEqual({ messages: 1, consumers: 0 });
  await expect.poll(() => admin.inspect('own')).toEqual({ messages: 1, consumers: 0 });
});

it('declares nothing from an invalid configuration, and rejects a conflicting key', async () => {
  const { admin } = await start();

  await expect(
    admin.declare({ queues: { good: bound('good'), bad: { bindings: [{ exchange: 'nope' }] } } }),
  ).rejects.toMatchObject({ code: 'INVALID_CONFIG', message: expect.stringContaining('nope') });
  await expect(admin.declare({ queues: { orders: { name: unique('other') } } })).rejects.toMatchObject({
    code: 'INVALID_CONFIG',
  });

  expect(declared().queues).toEqual([unique('orders')]);
});

it('does not keep what the broker refused, so that a corrected call works and a reconnect is clean', async () => {
  const { app, admin, broker, disconnect, reconnect } = await start();
  const events: string[] = [];
  app.get(RabbitMonitor).events$.subscribe(({ type }) => events.push(type));
  await (await broker.channel()).assertQueue(unique('taken'), { maxLength: 5 });
  const declare = (maxLength: number) =>
    admin.declare({ queues: { taken: { name: unique('taken'), maxLength } } });

  await expect(declare(9)).rejects.toMatchObject({ code: 'TOPOLOGY_MISMATCH' });
  await disconnect();
  await reconnect();
  await declare(5);

  expect(events).not.toContain('topology.failed');
});

it('inspects and purges by key or by name, and refuses a queue that is not there', async () => {
  const { admin, rabbit, broker } = await start();
  await Promise.all([1, 2, 3].map((n) => rabbit.send('orders', n)));

  await expect.poll(() => admin.inspect('orders')).toEqual({ messages: 3, consumers: 0 });
  for (const call of ['inspect', 'purge'] as const) {
    await expect(admin[call](unique('absent'))).rejects.toMatchObject({
      code: 'REFUSED',
      message: expect.stringContaining(unique('absent')),
    });
    await expect(admin[call]('')).rejects.toMatchObject({ code: 'INVALID_CONFIG' });
  }

  expect(await admin.purge(unique('orders'))).toBe(3);
  expect(await broker.count(unique('orders'))).toBe(0);
});

it('waits for the connection, and a purge that has timed out never happens later', async () => {
  const { admin, rabbit, close, disconnect, reconnect } = await start({ connectTimeout: '4s' });
  await rabbit.send('orders', 1);
  await disconnect();

  await expect(admin.purge('orders')).rejects.toMatchObject({ code: 'CONNECTION_FAILED' });
  await reconnect();

  expect(await admin.inspect('orders')).toMatchObject({ messages: 1 });
  await close();
  await expect(admin.inspect('orders')).rejects.toMatchObject({ code: 'CONNECTION_FAILED' });
});
