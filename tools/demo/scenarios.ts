import { setTimeout as sleep } from 'node:timers/promises';
import type { RabbitAdmin, RabbitClient } from 'nestjs-warren';
import type { Outbox } from 'nestjs-warren/outbox';
import type { Coupon, Order } from '../../sample-app/dist/shop.store.js';
import type { Release, RecordingStore } from './recording-store.js';

export const TIME_TO_PAY_MS = 2_000;
const TIMEOUT_MS = 20_000;

export interface DemoApp {
  shopUrl: string;
  store: RecordingStore;
  rabbit: RabbitClient;
  outbox: Outbox;
  admin: RabbitAdmin;
}

/** Runs the five demo scenarios and prints each step. Throws at the first unexpected outcome. */
export async function runScenarios(app: DemoApp): Promise<void> {
  for (const scenario of [paidOrder, unpaidOrder, failingRelease, delayQueue, badMessage])
    await scenario(app);
}

async function paidOrder(app: DemoApp): Promise<void> {
  console.log('\n1. Paying for an order cancels the release of its coupon');
  const order = await placeOrder(app, 'SAVE10');
  await expectScheduled(app, 1);
  await pay(app, order);
  await expectScheduled(app, 0);
  await expectCoupon(app, 'SAVE10', 'used');
}

async function unpaidOrder(app: DemoApp): Promise<void> {
  console.log('\n2. An unpaid order loses its coupon');
  const order = await placeOrder(app, 'SAVE20');
  await expectRelease(app, order, 1, 'released');
  await expectCoupon(app, 'SAVE20', 'available');
  const others = app.store.releases.filter(({ orderId }) => orderId !== order.id);
  report(others.length === 0, `releases that ran for the paid order: ${others.length}`);
}

async function failingRelease(app: DemoApp): Promise<void> {
  console.log('\n3. A failing release is retried');
  app.store.failsNext = true;
  const order = await placeOrder(app, 'SAVE30');
  await expectRelease(app, order, 1, 'failed');
  await expectRelease(app, order, 2, 'released');
  await expectCoupon(app, 'SAVE30', 'available');
}

async function delayQueue(app: DemoApp): Promise<void> {
  console.log('\n4. The release can also wait in the broker, in the delay queue of rabbit.yaml');
  const paid = await placeOrder(app, 'SAVE20', '/orders/with-delay-queue');
  await pay(app, paid);
  const unpaid = await placeOrder(app, 'SAVE30', '/orders/with-delay-queue');
  await expectScheduled(app, 0);
  await expectRelease(app, paid, 1, 'left alone');
  await expectRelease(app, unpaid, 1, 'released');
  await expectCoupon(app, 'SAVE20', 'used');
  await expectCoupon(app, 'SAVE30', 'available');
}

async function badMessage({ rabbit, admin }: DemoApp): Promise<void> {
  console.log('\n5. A bad message is parked');
  const body = '{ not JSON';
  await rabbit.publish('coupon.event.exchange', 'coupon.release.routing.key', Buffer.from(body), {
    contentType: 'application/json',
  });
  const parked = admin.deadLetters('coupon.release.queue');
  const { content, queue, reason, error } = await until(
    'a parked message',
    async () => (await parked.list())[0],
  );
  report(content.toString() === body, `the parking queue of ${queue} holds "${content.toString()}"`);
  report(reason === 'undecodable', `it was parked as ${reason}: ${error}`);
}

type PlacedOrder = Order & { placedAt: number };

async function placeOrder(app: DemoApp, couponId: string, path = '/orders'): Promise<PlacedOrder> {
  const placedAt = Date.now();
  const order = await http<Order & { percentOff: number }>(app, 'POST', path, { couponId });
  report(
    order.state === 'unpaid',
    `POST ${path}: the order is ${order.state}, with ${order.percentOff}% off (asked by RPC)`,
  );
  await expectCoupon(app, couponId, 'locked');
  return { ...order, placedAt };
}

async function pay(app: DemoApp, order: Order): Promise<void> {
  const { state } = await http<Order>(app, 'POST', `/orders/${order.id}/pay`);
  report(state === 'paid', `POST /orders/${order.id}/pay: the order is ${state}`);
}

async function expectScheduled({ outbox }: DemoApp, expected: number): Promise<void> {
  const { length } = await outbox.scheduled({ prefix: 'release:' });
  report(length === expected, `releases that wait in PostgreSQL: ${length}`);
}

async function expectCoupon(app: DemoApp, couponId: string, expected: Coupon['state']): Promise<void> {
  const { state } = await http<Coupon>(app, 'GET', `/coupons/${couponId}`);
  report(state === expected, `GET /coupons/${couponId}: ${state}`);
}

async function expectRelease(
  { store }: DemoApp,
  order: PlacedOrder,
  attempt: number,
  expected: Release['outcome'],
): Promise<void> {
  const { outcome, at } = await until(
    `attempt ${attempt} of the release`,
    () => store.releases.filter(({ orderId }) => orderId === order.id)[attempt - 1],
  );
  const waited = at - order.placedAt;
  report(
    outcome === expected && waited >= TIME_TO_PAY_MS,
    `after ${(waited / 1000).toFixed(1)} s, attempt ${attempt} to release ${order.couponId}: ${outcome}`,
  );
}

function report(isRight: boolean, observation: string): void {
  if (!isRight) throw new Error(`Wrong outcome: ${observation}`);
  console.log(`   ${observation}`);
}

async function http<T>({ shopUrl }: DemoApp, method: string, path: string, body?: object): Promise<T> {
  const headers = { 'content-type': 'application/json' };
  const response = await fetch(shopUrl + path, { method, headers, body: JSON.stringify(body) });
  if (!response.ok) throw new Error(`Wrong outcome: ${method} ${path} gave ${await response.text()}`);
  return (await response.json()) as T;
}

async function until<T>(what: string, read: () => Promise<T | undefined> | T | undefined): Promise<T> {
  for (const deadline = Date.now() + TIMEOUT_MS; Date.now() < deadline; await sleep(25)) {
    const found = await read();
    if (found) return found;
  }
  throw new Error(`Wrong outcome: no sign of ${what} within ${TIMEOUT_MS / 1000} s`);
}
