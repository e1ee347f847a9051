import { RabbitModule } from 'nestjs-warren';
import { expect, it, vi } from 'vitest';
import { ShopModule } from '../../sample-app/src/shop.module.js';
import { ShopStore } from '../../sample-app/src/shop.store.js';
import { shopOptions } from '../../tools/demo/shop-options.js';
import { bootApp, brokerUrl, observe, testPrefix, unique } from '../support/index.js';

/** Its time to pay is an hour by default: a test then ends the wait itself, with `timeIsUp`. */
async function openShop(timeToPay = 3_600_000) {
  const root = RabbitModule.forRoot(shopOptions(brokerUrl, testPrefix(), timeToPay));
  const { app } = await bootApp({ imports: [root, ShopModule] });
  await app.listen(0, '127.0.0.1');
  const url = await app.getUrl();
  const broker = await observe();
  const release = vi.spyOn(app.get(ShopStore), 'release');

  async function http(method: string, path: string, body?: unknown) {
    const headers = { 'content-type': 'application/json' };
    const response = await fetch(url + path, { method, headers, body: JSON.stringify(body) });
    return { status: response.status, body: (await response.json()) as any };
  }

  return {
    broker,
    http,
    release,
    order: (couponId = 'SAVE10') => http('POST', '/orders', { couponId }),
    pay: (orderId: string) => http('POST', `/orders/${orderId}/pay`),
    coupon: async () => (await http('GET', '/coupons/SAVE10')).body,
    async timeIsUp(orderId: string) {
      const before = release.mock.calls.length;
      await broker.send(unique('coupon.release.queue'), { couponId: 'SAVE10', orderId });
      await expect.poll(() => release.mock.calls.length).toBeGreaterThan(before);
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
  const waiting = await shop.broker.take(unique('coupon.release.delay.queue'));
  expect(waiting.json).toEqual({ couponId: 'SAVE10', orderId: won.body.id });
});

it('releases the coupon of an unpaid order, and refuses a late payment', async () => {
  const shop = await openShop(200);
  const { body: order } = await shop.order();
  await expect.poll(shop.coupon).toEqual({ id: 'SAVE10', percentOff: 10, state: 'available' });
  expect((await shop.pay(order.id)).status).toBe(409);
});

it('lets a paid order keep its coupon, however often it is paid', async () => {
  const shop = await openShop();
  const { body: order } = await shop.order();
  await shop.pay(order.id);
  await shop.timeIsUp(order.id);
  expect(await shop.pay(order.id)).toMatchObject({ status: 200, body: { state: 'paid' } });
  expect(await shop.coupon()).toMatchObject({ state: 'used', orderId: order.id });
});

it("leaves a later order's lock alone when a release arrives twice", async () => {
  const shop = await openShop();
  const { body: first } = await shop.order();
  await shop.timeIsUp(first.id);
  const { body: second } = await shop.order();
  await shop.timeIsUp(first.id);
  expect(await shop.coupon()).toMatchObject({ state: 'locked', orderId: second.id });
});

it('retries a release that fails', async () => {
  const shop = await openShop(200);
  shop.release.mockRejectedValueOnce(new Error('The database is down'));
  await shop.order();
  await expect.poll(shop.coupon).toMatchObject({ state: 'available' });
  expect(shop.release).toHaveBeenCalledTimes(2);
});

it('parks a message that fails validation, without running the release', async () => {
  const shop = await openShop();
  await shop.broker.send(unique('coupon.release.queue'), { couponId: 'SAVE10', orderId: 7 });
  const parked = await shop.broker.take(unique('coupon.release.queue.dlq'));
  expect(parked.json).toEqual({ couponId: 'SAVE10', orderId: 7 });
  expect(shop.release).not.toHaveBeenCalled();
});

it('frees the coupon when the broker does not take the release message', async () => {
  const shop = await openShop();
  await shop.broker.deleteQueue(unique('coupon.release.delay.queue'));
  expect((await shop.order()).status).toBe(500);
  expect(await shop.coupon()).toMatchObject({ state: 'available' });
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
    expect((await shop.http('POST', '/orders', body)).status, JSON.stringify(body)).toBe(400);
  }
  expect(await shop.order('NOPE')).toMatchObject({
    status: 404,
    body: { message: 'There is no such coupon' },
  });
  expect((await shop.pay('nope')).status).toBe(404);
  expect((await shop.http('GET', '/coupons/NOPE')).status).toBe(404);
});
