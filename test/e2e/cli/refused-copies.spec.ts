import { randomBytes } from 'node:crypto';
import { type RabbitContext, RabbitConsumers, type RabbitEvent, RabbitMonitor } from 'nestjs-warren';
import { expect, it, onTestFinished } from 'vitest';
import { fail, sorted } from '../../support/values.js';
import { api, type TestVhost, testVhost, upTo } from '../../support/test-vhost.js';

async function consume(place: TestVhost, handler: (id: number, ctx: RabbitContext) => unknown) {
  const { app } = await place.startApp();
  const events: RabbitEvent[] = [];
  app.get(RabbitMonitor).events$.subscribe((event) => events.push(event));
  await app.get(RabbitConsumers).subscribe('orders', handler);
  return {
    eventsOf: (type: RabbitEvent['type']) => events.filter((event) => event.type === type),
    warnings: () => events.flatMap((event) => (event.type === 'consumer.warning' ? event.reason : [])),
  };
}

/** Creates a user with these permissions, and returns its connection settings. */
async function userOf({ url, vhost }: TestVhost, permissions: { write?: string; read: string }) {
  const username = `user-${randomBytes(5).toString('hex')}`;
  await api('PUT', `users/${username}`, { password: 'secret', tags: '' });
  onTestFinished(() => api('DELETE', `users/${username}`));
  await api('PUT', `permissions/${vhost}/${username}`, { configure: '^$', write: '^$', ...permissions });
  return { url, username, password: 'secret' };
}

it("retries in place at the vhost's limit of queues, and names the limit and the fix", async () => {
  const place = await testVhost({ queues: { orders: { retry: { delays: [50] } } } });
  await api('PUT', `vhost-limits/${place.vhost}/max-queues`, { value: 2 });
  const handled: number[] = [];
  const { warnings } = await consume(place, (id, ctx) =>
    id < 20 && ctx.attempt === 1 ? fail() : handled.push(id),
  );

  await place.fill('orders', 30);

  await expect.poll(() => sorted(handled)).toEqual(upTo(30));
  expect(warnings()[0]).toMatch(/runs in place.*queue limit.*\(2\).*Raise the vhost's max-queues/);
});

it("lets a user who may only read consume another team's queue, with parkIn: false", async () => {
  const place = await testVhost();
  const channel = await place.broker.channel();
  await channel.assertQueue('theirs');
  await channel.assertQueue('orders', { deadLetterExchange: '', deadLetterRoutingKey: 'theirs' });
  const connection = await userOf(place, { read: '^orders$' });
  const orders = { declare: false, retry: { delays: [20] } };
  await place.configure({ connection, queues: { orders } });
  await expect(consume(place, () => {})).rejects.toThrow(/orders\.dlq.*set parkIn: false/);

  await place.configure({ connection, queues: { orders: { ...orders, parkIn: false } } });
  await place.fill('orders', 3);
  const runs: string[] = [];
  const { eventsOf } = await consume(place, (id, ctx) => {
    runs.push(`${id}.${ctx.attempt}`);
    if (id >= ctx.attempt) fail();
  });

  await expect.poll(() => place.broker.count('theirs')).toBe(1);
  await expect.poll(() => runs.toSorted()).toEqual(['0.1', '1.1', '1.2', '2.1', '2.2']);
  expect(eventsOf('message.rejected')).toMatchObject([{ reason: 'exhausted', attempts: 2 }]);
});

it("keeps a copy's routing key for a dead-letter exchange that only a policy names", async () => {
  const place = await testVhost({
    exchanges: { shop: {}, dlx: {} },
    queues: {
      orders: {
        bindings: [{ exchange: 'shop', routingKey: 'order.placed' }],
        parkIn: false,
        retry: { delays: [0] },
      },
      dead: { bindings: [{ exchange: 'dlx', routingKey: 'order.placed' }] },
    },
  });
  await api('PUT', `policies/${place.vhost}/dlx`, {
    pattern: '^orders$',
    definition: { 'dead-letter-exchange': 'dlx' },
  });
  await consume(place, fail);

  (await place.broker.channel()).publish('shop', 'order.placed', Buffer.from('7'));

  await expect.poll(() => place.broker.count('dead')).toBe(1);
});

it('sends copies by name, and says so, when it may not write to the delay exchanges', async () => {
  const queues = { orders: { bindings: [{ exchange: 'shop', routingKey: '#' }], retry: { delays: [0] } } };
  const place = await testVhost({ exchanges: { shop: {} }, queues });
  await place.warren('apply');
  const connection = await userOf(place, { write: '^amq\\.default$', read: '^orders' });
  await place.configure({ connection, declare: false, exchanges: { shop: {} }, queues });
  const retried: unknown[] = [];
  const { warnings } = await consume(place, (_, ctx) =>
    ctx.attempt === 1 ? fail() : retried.push([ctx.routingKey, ctx.headers['x-warren-attempts']]),
  );

  const channel = await place.broker.channel();
  for (const key of ['a', 'b']) channel.publish('shop', key, Buffer.from('7'));

  await expect
    .poll(() => retried)
    .toEqual([
      ['a', 1],
      ['b', 1],
    ]);
  expect(warnings()).toEqual([expect.stringMatching(/queue's name as their routing key.*ACCESS_REFUSED/)]);
});

it('requeues more often than the delivery limit of a policy', async () => {
  const place = await testVhost({ queues: { orders: { type: 'quorum' } } });
  await api('PUT', `policies/${place.vhost}/limit`, {
    pattern: '^orders$',
    definition: { 'delivery-limit': 1 },
  });
  let runs = 0;
  await consume(place, (_, ctx) => ++runs < 4 && ctx.requeue());

  await place.fill('orders', 1);

  await expect.poll(() => runs).toBe(4);
  expect(await place.broker.count('orders.dlq')).toBe(0);
});
