import { randomUUID } from 'node:crypto';
import { RabbitMonitor } from 'nestjs-warren';
import { Outbox } from 'nestjs-warren/outbox';
import { expect, it, vi } from 'vitest';
import { ShopStore } from '../../sample-app/src/shop.store.js';
import { observe, unique } from '../support/index.js';
import { useEmbeddedDatabase } from './embedded-database.js';
import { serveShop } from './serve-shop.js';

const emptyDatabase = useEmbeddedDatabase();

/** Its time to pay is an hour by default: a test then ends the wait itself, with `timeIsUp`. */
async function openShop(timeToPay = 3_600_000) {
  const shop = await serveShop(timeToPay, await emptyDatabase());
  const broker = await observe();
  const release = vi.spyOn(shop.app.get(ShopStore), 'release');
  const sendRelease = (orderId: string, messageId: string) =>
    broker.send(unique('coupon.release.queue'), { couponId: 'SAVE10', orderId }, { messageId });
  return {
    ...shop,
    broker,
    release,
    sendRelease,
    async timeIsUp(orderId: string, messageId = randomUUID()) {
      const before = release.mock.calls.length;
      await sendRelease(orderId, messageId);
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
  await expect.poll(shop.coupon).toEqual({ id: 'SAVE10', percentOff: 10, state: 'available', orderId: null });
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

it("leaves a later order's lock alone when an old order is released again", async () => {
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

it('runs no release for a message that it has handled already', async () => {
  const shop = await openShop();
  const [first, second, messageId] = [randomUUID(), randomUUID(), randomUUID()];
  await shop.timeIsUp(first, messageId);
  await shop.sendRelease(first, messageId);
  await shop.timeIsUp(second);
  expect(shop.release.mock.calls.map(([, orderId]) => orderId)).toEqual([first, second]);
});

it('locks no coupon when the release message cannot be written', async () => {
  const shop = await openShop();
  vi.spyOn(shop.app.get(Outbox), 'publish').mockRejectedValueOnce(new Error('The disk is full'));
  expect((await shop.order()).status).toBe(500);
  expect(await shop.coupon()).toMatchObject({ state: 'available' });
});

it('keeps the release message while the broker does not take it', async () => {
  const shop = await openShop();
  await shop.broker.deleteQueue(unique('coupon.release.delay.queue'));
  const { body: order } = await shop.order();
  await expect
    .poll(() => shop.app.get(RabbitMonitor).status().outbox)
    .toMatchObject({ backlog: 1, refused: 1 });

  const channel = await shop.broker.channel();
  await channel.bindQueue(unique('coupon.release.queue'), unique('coupon.event.exchange'), '#.delay.#');
  await expect.poll(shop.coupon).toMatchObject({ state: 'available' });
  expect((await shop.pay(order.id)).status).toBe(409);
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
  expect((await shop.pay('nope')).status).toBe(400);
  expect((await shop.pay(randomUUID())).status).toBe(404);
  expect((await shop.http('GET', '/coupons/%00')).status).toBe(400);
  expect((await shop.http('GET', '/coupons/NOPE')).status).toBe(404);
});
