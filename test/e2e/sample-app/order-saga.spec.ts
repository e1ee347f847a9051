import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { RefundRequested } from '../../../sample-app/src/orders/order.contracts.js';
import { repositoryRoot } from '../../support/processes.js';
import { useEmbeddedDatabase } from './embedded-database.js';
import { serveShopInMemory } from './serve-shop.js';

const emptyDatabase = useEmbeddedDatabase();

async function openShop() {
  const { http, broker, coupon } = await serveShopInMemory(await emptyDatabase());
  const post = (path: string, body?: object) => http('POST', path, body).finally(() => broker.idle());
  return {
    http,
    broker,
    place: async (more = {}) => (await post('/orders', { couponId: 'SAVE10', quantity: 2, ...more })).body.id,
    pay: (id: string) => post(`/orders/${id}/pay`),
    /** The state of the order, the state of the coupon, and the stock. */
    view: async (id: string) => [
      (await http('GET', `/orders/${id}`)).body.state,
      (await coupon()).state,
      (await http('GET', '/products/mug')).body.stock,
    ],
  };
}

it('undoes each order that fails, and refunds its late payment once', async () => {
  const { place, pay, view, broker, http } = await openShop();
  expect(await view(await place({ quantity: 101 }))).toEqual(['sold-out', 'available', 100]);
  const id = await place();
  expect(await view(await place())).toEqual(['coupon-unavailable', 'locked', 98]);
  await broker.advance('29m');
  expect(await view(id)).toEqual(['unpaid', 'locked', 98]);
  await broker.advance('1m');
  await Promise.all([pay(id), pay(id.toUpperCase())]);
  expect(await view(id)).toEqual(['expired', 'available', 100]);
  expect(broker.published(RefundRequested)).toMatchObject([{ payload: { orderId: id } }]);
  expect((await http('GET', `/orders/${id}`)).body.refunded).toBe(true);
});

it('keeps the coupon and the stock for an order whose payment came first', async () => {
  const { place, pay, view, broker } = await openShop();
  const id = randomUUID();
  await pay(id);
  await place({ id });
  await place({ id });
  await broker.advance('1d');
  expect(await view(id)).toEqual(['paid', 'used', 98]);
  expect(broker.published(RefundRequested)).toEqual([]);
});

it('answers bad input with 400 and unknown things with 404', async () => {
  const { http } = await openShop();
  for (const more of [{ couponId: 1 }, { id: 'x' }, { quantity: 0 }, { quantity: '2' }, { productId: '\0' }])
    expect((await http('POST', '/orders', { couponId: 'SAVE10', ...more })).status).toBe(400);
  for (const path of [`/orders/${randomUUID()}`, '/products/cup'])
    expect((await http('GET', path)).status).toBe(404);
});

it("is under 60 lines, as the sample's README says", () => {
  const source = readFileSync(join(repositoryRoot, 'sample-app/src/orders/order.saga.ts'), 'utf8');
  expect(source.split('\n').length).toBeLessThan(60);
});
