import { randomUUID } from 'node:crypto';
import { RabbitClient, RabbitMonitor } from 'nestjs-warren';
import { Outbox } from 'nestjs-warren/outbox';
import { expect, it, vi } from 'vitest';
import { checkCoupon, releaseCoupon } from '../../../sample-app/src/shop.contracts.js';
import { ShopStore } from '../../../sample-app/src/shop.store.js';
import { observe, unique } from '../../support/index.js';
import { useEmbeddedDatabase } from './embedded-database.js';
import { serveShop, serveShopInMemory } from './serve-shop.js';

const emptyDatabase = useEmbeddedDatabase();

const AVAILABLE = { id: 'SAVE10', percentOff: 10, state: 'available', orderId: null };

const WITH_DELAY_QUEUE = '/coupon-orders/with-delay-queue';

async function openShop() {
  const shop = await serveShopInMemory(await emptyDatabase());
  const { app, broker } = shop;
  return {
    ...shop,
    release: vi.spyOn(app.get(ShopStore), 'release'),
    scheduled: () => app.get(Outbox).scheduled(),
    placeOrder: async (path?: string) => (await shop.order('SAVE10', path)).body,
    async deliverRelease(orderId: unknown, messageId?: string) {
      const lock = { couponId: 'SAVE10', orderId };
      await app
        .get(RabbitClient)
        .publish('coupon.event.exchange', 'coupon.release.routing.key', lock, { messageId });
      await broker.idle();
    },
  };
}

it('locks the coupon for one order, at the discount that the RPC gives', async () => {
  const shop = await openShop();
  const orders = await Promise.all([shop.order(), shop.order()]);
  const [won, lost] = orders.sort((a, b) => a.status - b.status);
  expect(won).toMatchObject({ status: 201, body: { state: 'unpaid', percentOff: 10 } });
  expect(lost.status).toBe(409);
  expect(await shop.coupon()).toMatchObject({ state: 'locked', orderId: won.body.id });
  expect(await shop.scheduled()).toMatchObject([
    { scheduleId: `release:${won.body.id}`, payload: { couponId: 'SAVE10', orderId: won.body.id } },
  ]);
});

it.each(['/coupon-orders', WITH_DELAY_QUEUE])(
  'POST %s releases the coupon after 30 minutes, and refuses a late payment',
  async (path) => {
    const shop = await openShop();
    const order = await shop.placeOrder(path);
    await shop.broker.advance('29m');
    expect(await shop.coupon()).toMatchObject({ state: 'locked' });
    await shop.broker.advance('1m');
    expect(await shop.coupon()).toEqual(AVAILABLE);
    expect((await shop.pay(order.id)).status).toBe(409);
  },
);

it('cancels the release as the order is paid, however its id is written', async () => {
  const shop = await openShop();
  const order = await shop.placeOrder();
  await shop.broker.advance('29m');
  await shop.pay(order.id.toUpperCase());
  expect(await shop.scheduled()).toEqual([]);
  await shop.broker.advance('1d');
  expect(shop.broker.published(releaseCoupon)).toEqual([]);
  expect(await shop.coupon()).toMatchObject({ state: 'used', orderId: order.id });
});

it('takes no payment when the release cannot be cancelled', async () => {
  const shop = await openShop();
  const order = await shop.placeOrder();
  vi.spyOn(shop.app.get(Outbox), 'cancel').mockRejectedValueOnce(new Error('The disk is full'));
  expect((await shop.pay(order.id)).status).toBe(500);
  expect(await shop.coupon()).toMatchObject({ state: 'locked' });
});

it('lets a paid order keep its coupon when the release comes from the delay queue', async () => {
  const shop = await openShop();
  const order = await shop.placeOrder(WITH_DELAY_QUEUE);
  await shop.broker.advance('29m');
  await shop.pay(order.id);
  await shop.broker.advance('1m');
  expect(shop.release).toHaveBeenCalledOnce();
  expect(await shop.pay(order.id)).toMatchObject({ status: 200, body: { state: 'paid' } });
  expect(await shop.coupon()).toMatchObject({ state: 'used', orderId: order.id });
});

it("leaves a later order's lock alone when an old order is released again", async () => {
  const shop = await openShop();
  const first = await shop.placeOrder();
  await shop.broker.advance('30m');
  const second = await shop.placeOrder();
  await shop.deliverRelease(first.id);
  expect(shop.release).toHaveBeenCalledTimes(2);
  expect(await shop.coupon()).toMatchObject({ state: 'locked', orderId: second.id });
});

it('parks a release that fails four times, and keeps the coupon locked', async () => {
  const shop = await openShop();
  shop.release.mockRejectedValue(new Error('The database is down'));
  const order = await shop.placeOrder();
  await shop.broker.advance('1d');
  expect(shop.release).toHaveBeenCalledTimes(4);
  expect(shop.broker.messages('coupon.release.queue.dlq')).toMatchObject([
    { payload: { orderId: order.id } },
  ]);
  expect(await shop.coupon()).toMatchObject({ state: 'locked' });
});

it('parks a message that fails validation, without running the release', async () => {
  const shop = await openShop();
  await shop.deliverRelease(7);
  expect(shop.broker.messages('coupon.release.queue.dlq')).toMatchObject([
    { payload: { orderId: 7 }, headers: { 'x-warren-reason': 'invalid' } },
  ]);
  expect(shop.release).not.toHaveBeenCalled();
});

it('runs no release for a message that it has handled already', async () => {
  const shop = await openShop();
  const [orderId, messageId] = [randomUUID(), randomUUID()];
  await shop.deliverRelease(orderId, messageId);
  await shop.deliverRelease(orderId, messageId);
  expect(shop.release).toHaveBeenCalledOnce();
  expect(shop.broker.messages('coupon.release.queue.dlq')).toEqual([]);
});

it('locks no coupon when the release message cannot be written', async () => {
  const shop = await openShop();
  vi.spyOn(shop.app.get(Outbox), 'publish').mockRejectedValueOnce(new Error('The disk is full'));
  expect((await shop.order()).status).toBe(500);
  expect(await shop.coupon()).toEqual(AVAILABLE);
});

it('keeps the release message when the broker refuses it', async () => {
  const shop = await openShop();
  const events: string[] = [];
  shop.app.get(RabbitMonitor).events$.subscribe(({ type }) => events.push(type));
  shop.broker.refuseNext(releaseCoupon);
  await shop.placeOrder();
  await shop.broker.advance('30m');
  expect(events).toContain('outbox.refused');
  await shop.broker.advance('1s');
  expect(await shop.coupon()).toEqual(AVAILABLE);
});

it('answers bad input with 400 and unknown things with 404', async () => {
  const shop = await openShop();
  for (const body of [
    undefined,
    {},
    [],
    { couponId: 10 },
    { couponId: ['SAVE10'] },
    { couponId: 'x'.repeat(65) },
  ]) {
    expect((await shop.http('POST', '/coupon-orders', body)).status, JSON.stringify(body)).toBe(400);
  }
  expect(await shop.order('NOPE')).toMatchObject({
    status: 404,
    body: { message: 'There is no such coupon' },
  });
  expect((await shop.pay('nope')).status).toBe(400);
  expect((await shop.pay(randomUUID())).status).toBe(404);
  expect((await shop.http('GET', '/coupons/%00')).status).toBe(400);
  expect((await shop.http('GET', '/coupons/NOPE')).status).toBe(404);
});

it("passes the HTTP request's id to the RPC request, and through the outbox to the release", async () => {
  const shop = await openShop();
  await shop.http('POST', '/coupon-orders', { couponId: 'SAVE10' }, { 'X-Request-Id': 'request-1' });
  await shop.order('SAVE20');
  const idsOf = (contract) => shop.broker.published(contract).map(({ headers }) => headers['x-request-id']);

  await shop.broker.advance('30m');
  expect(idsOf(releaseCoupon)).toEqual(['request-1', expect.stringMatching(/^[\da-f-]{36}$/)]);
  expect(idsOf(checkCoupon)).toEqual(idsOf(releaseCoupon));
  expect(shop.logs).toContainEqual(expect.stringMatching(/Released SAVE10.*'x-request-id': 'request-1'/));
});

it('answers 502 without the cause when the coupon check fails', async () => {
  const shop = await openShop();
  vi.spyOn(shop.app.get(ShopStore), 'findCoupon').mockRejectedValueOnce(new Error('The database is down'));
  expect(await shop.order()).toEqual({ status: 502, body: { statusCode: 502, message: 'Bad Gateway' } });
});

it('on RabbitMQ, releases a coupon at the second attempt, and leaves nothing behind', async () => {
  const shop = await serveShop(200, await emptyDatabase());
  const release = vi
    .spyOn(shop.app.get(ShopStore), 'release')
    .mockRejectedValueOnce(new Error('The database is down'));
  expect(await shop.order()).toMatchObject({ status: 201, body: { percentOff: 10 } });
  await expect.poll(shop.coupon).toEqual(AVAILABLE);
  await shop.close();

  expect(release).toHaveBeenCalledTimes(2);
  const broker = await observe();
  for (const queue of ['delay.queue', 'queue', 'queue.dlq'])
    expect(await broker.count(unique(`coupon.release.${queue}`)), queue).toBe(0);
});
