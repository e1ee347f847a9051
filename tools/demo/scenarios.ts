import type { RabbitAdmin, RabbitClient } from 'nestjs-warren';
import type { Outbox } from 'nestjs-warren/outbox';
import type { Order } from '../../sample-app/dist/shop.store.js';
import { expectCoupon, http, report, type Shop, TIME_TO_PAY_MS, until } from './narration.js';
import type { Release, RecordingStore } from './recording-store.js';
import { earlyPayment, latePayment, soldOut } from './saga-scenarios.js';

export interface DemoApp extends Shop {
  store: RecordingStore;
  rabbit: RabbitClient;
  outbox: Outbox;
  admin: RabbitAdmin;
}

/** Runs the demo's scenarios and prints each step. Throws at the first unexpected outcome. */
export async function runScenarios(app: DemoApp): Promise<void> {
  const couponOrders = [paidOrder, unpaidOrder, failingRelease, delayQueue, badMessage];
  for (const scenario of [...couponOrders, soldOut, latePayment, earlyPayment]) await scenario(app);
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
  const paid = await placeOrder(app, 'SAVE20', '/coupon-orders/with-delay-queue');
  await pay(app, paid);
  const unpaid = await placeOrder(app, 'SAVE30', '/coupon-orders/with-delay-queue');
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

async function placeOrder(app: DemoApp, couponId: string, path = '/coupon-orders'): Promise<PlacedOrder> {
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
  const { state } = await http<Order>(app, 'POST', `/coupon-orders/${order.id}/pay`);
  report(state === 'paid', `POST /coupon-orders/${order.id}/pay: the order is ${state}`);
}

async function expectScheduled({ outbox }: DemoApp, expected: number): Promise<void> {
  const { length } = await outbox.scheduled({ prefix: 'release:' });
  report(length === expected, `releases that wait in PostgreSQL: ${length}`);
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
