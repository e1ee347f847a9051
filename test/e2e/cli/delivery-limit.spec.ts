import { RabbitAdmin } from 'nestjs-warren';
import { describe, expect, it } from 'vitest';
import { startProxy } from '../../support/index.js';
import { migrate, oldQueue } from './queue-to-migrate.js';
import { api, type TestVhost, testVhost, upTo } from '../../support/test-vhost.js';

const QUORUM = { arguments: { 'x-queue-type': 'quorum' } };

/** Call before declaring the queues, so that the policy applies to them from the start. */
function setPolicy({ vhost }: Pick<TestVhost, 'vhost'>, definition: object, pattern = '^orders') {
  return api('PUT', `policies/${vhost}/limits`, { pattern, definition, 'apply-to': 'queues' });
}

/** A quorum queue with `count` parked messages under a policy. Their ids are m0, m1 and so on. */
async function parked(count: number, policy: object) {
  const here = await testVhost({ queues: { orders: { type: 'quorum' }, audit: {} } });
  await setPolicy(here, policy, '^orders\\.dlq$');
  const { app } = await here.startApp();
  await here.fill('orders.dlq', count, (n) => ({ messageId: `m${n}` }));
  const deadLetters = app.get(RabbitAdmin).deadLetters('orders');
  const list = async (limit?: number) =>
    (await deadLetters.list({ limit })).map(({ content }) => Number(content));
  return { ...here, deadLetters, list };
}

describe('a parking queue under a policy with a delivery limit', () => {
  it.each([3, 1, 0])('of %i keeps its messages and their order, however it is read', async (limit) => {
    const { warren, deadLetters, list, drain } = await parked(300, { 'delivery-limit': limit });

    for (const wanted of [300, 1, 200, 300]) expect(await list(wanted)).toEqual(upTo(wanted));
    expect(await deadLetters.replay({ limit: 1 })).toBe(1);
    expect(await deadLetters.replay({ id: 'm150' })).toBe(1);
    expect((await warren('dlq', 'discard', 'orders', '--id', 'm299', '--yes')).code).toBe(0);

    expect(await drain('orders')).toEqual([0, 150]);
    expect(await drain('orders.dlq')).toEqual(upTo(299).filter((n) => n !== 0 && n !== 150));
  });

  it.each([
    ['drop-head', 700],
    ['reject-publish', 699],
    ['reject-publish', 4],
  ])('keeps them while it is full, with %s at %i', async (overflow, length) => {
    const count = overflow === 'drop-head' ? length : length + 1;
    const policy = { 'delivery-limit': 0, 'max-length': length, overflow };
    const { list, drain } = await parked(count, policy);

    for (const _ of upTo(2)) expect(await list()).toEqual(upTo(count));

    expect(await drain('orders.dlq')).toEqual(upTo(count));
  });

  it('lists the same messages each time, and sends nothing to another queue', async () => {
    const { deadLetters, broker } = await parked(0, { 'delivery-limit': 0 });
    const channel = await broker.channel();
    await channel.bindQueue('orders.dlq', 'amq.fanout', '');
    const properties = { CC: 'audit', userId: 'guest', priority: 2, headers: { a: [1, { b: 'c' }] } };
    await broker.publish('amq.fanout', 'order.placed', 1, properties);
    await broker.send('orders', 2, { expiration: 1 });
    await expect.poll(() => broker.count('orders.dlq')).toBe(2);

    const first = await deadLetters.list();

    expect(first).toMatchObject([
      { exchange: 'amq.fanout', routingKey: 'order.placed', properties: { headers: { CC: ['audit'] } } },
      { queue: 'orders', reason: 'expired' },
    ]);
    for (const _ of upTo(2)) expect(await deadLetters.list()).toEqual(first);
    expect(await broker.count('audit')).toBe(0);
  });

  it('keeps what a replay could not send', async () => {
    const { deadLetters, broker, drain } = await parked(300, { 'delivery-limit': 0 });
    await broker.deleteQueue('orders');

    await expect(deadLetters.replay()).rejects.toMatchObject({ code: 'UNROUTABLE' });

    expect(await drain('orders.dlq')).toEqual(upTo(300));
  });

  it('keeps them through killed readers, and the next one starts with the oldest again', async () => {
    const { startWarren, url, broker, list } = await parked(600, { 'delivery-limit': 1 });

    // The second id lies beyond the two pages that the first kill may swap.
    for (const id of ['m450', 'm550']) {
      const proxy = await startProxy(url);
      const { child, ended } = startWarren(['dlq', 'list', 'orders', '--url', proxy.url]);
      proxy.when('toClient', id, () => child.kill('SIGKILL'));
      expect((await ended).code).toBeNull();
      await expect.poll(() => broker.count('orders.dlq')).toBeGreaterThanOrEqual(600);

      const listed = [...new Set(await list())];
      expect(listed.toSorted((a, b) => a - b)).toEqual(upTo(600));
      // RabbitMQ may requeue the reader's two unacked pages in either order.
      expect(listed.slice(0, 200)).toEqual(upTo(200));
    }
  });

  it('keeps them through Ctrl-C', async () => {
    const { startWarren, url, drain } = await parked(600, { 'delivery-limit': 0 });
    const proxy = await startProxy(url);
    const { child, ended } = startWarren(['dlq', 'list', 'orders', '--url', proxy.url]);
    proxy.when('toClient', 'm200', () => child.kill('SIGINT'));

    expect(await ended).toMatchObject({ code: 2, stderr: expect.stringContaining('Interrupted') });
    expect(await drain('orders.dlq')).toEqual(upTo(600));
  });
});

describe('a migration under a policy with a delivery limit of 0', () => {
  it('keeps the messages whose size it measures, however often it refuses to migrate', async () => {
    const here = await oldQueue({ maxLengthBytes: 29 }, QUORUM);
    await setPolicy(here, { 'delivery-limit': 0 });
    await here.fill('orders', 20);

    for (const _ of upTo(2)) expect((await here.warren(...migrate)).stderr).toContain('it has 30 bytes');

    await here.configure({ queues: { orders: { maxLengthBytes: 30 } } });
    expect(await here.warren(...migrate)).toMatchObject({ code: 0 });
    expect(await here.drain('orders')).toEqual(upTo(20));
  });

  it('keeps the messages that the new queue refuses', async () => {
    const here = await oldQueue({ maxLength: 1000, overflow: 'reject-publish' }, QUORUM);
    await setPolicy(here, { 'delivery-limit': 0 });
    await here.fill('orders', 400);
    await api('PUT', `policies/${here.vhost}/full`, {
      pattern: '^orders$',
      priority: 1,
      definition: { 'max-length': 100, overflow: 'reject-publish' },
    });

    expect((await here.warren(...migrate)).stderr).toContain('The migration is unfinished');

    await api('DELETE', `policies/${here.vhost}/full`);
    expect(await here.warren(...migrate)).toMatchObject({ code: 0 });
    expect(await here.drain('orders')).toEqual(upTo(400));
  });
});
