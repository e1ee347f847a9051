import { randomUUID } from 'node:crypto';
import type { Product } from '../../sample-app/dist/orders/inventory.js';
import type { Order } from '../../sample-app/dist/orders/order.contracts.js';
import type { OrderStatus } from '../../sample-app/dist/orders/order.controller.js';
import { expectCoupon, http, report, type Shop, TIME_TO_PAY_MS, until } from './narration.js';

const COUPON = 'SAVE30';
const STOCK = 100;

export async function soldOut(shop: Shop): Promise<void> {
  console.log('\n6. A whole order is one saga. It gives the coupon back if the stock is too low');
  const id = await place(shop, STOCK + 1);
  await expectOrder(shop, id, 'sold-out');
  await expectCoupon(shop, COUPON, 'available');
  await expectStock(shop, STOCK);
}

export async function latePayment(shop: Shop): Promise<void> {
  console.log('\n7. The saga undoes an unpaid order, and refunds a payment that comes too late');
  const placedAt = Date.now();
  const id = await place(shop, 3);
  await expectOrder(shop, id, 'unpaid');
  await expectCoupon(shop, COUPON, 'locked');
  await expectStock(shop, STOCK - 3);
  await expectOrder(shop, id, 'expired');
  const waited = Date.now() - placedAt;
  report(waited >= TIME_TO_PAY_MS, `its timeout ran after ${(waited / 1000).toFixed(1)} s`);
  await expectCoupon(shop, COUPON, 'available');
  await expectStock(shop, STOCK);
  await pay(shop, id);
  await expectOrder(shop, id, 'expired and refunded');
}

export async function earlyPayment(shop: Shop): Promise<void> {
  console.log(
    '\n8. If the payment comes before its order, it waits in the broker until the saga has started',
  );
  const id = randomUUID();
  await pay(shop, id);
  await place(shop, 2, id);
  await expectOrder(shop, id, 'paid');
  await expectCoupon(shop, COUPON, 'used');
  await expectStock(shop, STOCK - 2);
}

async function place(shop: Shop, quantity: number, id?: string): Promise<string> {
  const order = await http<Order>(shop, 'POST', '/orders', { id, couponId: COUPON, quantity });
  report(
    order.quantity === quantity,
    `POST /orders: ${order.quantity} × ${order.productId} with ${order.couponId}`,
  );
  return order.id;
}

async function pay(shop: Shop, id: string): Promise<void> {
  const { orderId } = await http<{ orderId: string }>(shop, 'POST', `/orders/${id}/pay`);
  report(orderId === id, `POST /orders/${id}/pay`);
}

async function expectOrder({ shopUrl }: Shop, id: string, expected: string): Promise<void> {
  const { steps } = await until(`an order that is ${expected}`, async () => {
    const order = (await (await fetch(`${shopUrl}/orders/${id}`)).json()) as OrderStatus;
    return `${order.state}${order.refunded ? ' and refunded' : ''}` === expected ? order : undefined;
  });
  console.log(`   GET /orders/${id}: ${expected}, after the steps ${steps.join(', ')}`);
}

async function expectStock(shop: Shop, expected: number): Promise<void> {
  const { stock } = await http<Product>(shop, 'GET', '/products/mug');
  report(stock === expected, `GET /products/mug: ${stock} in stock`);
}
