import { expect, it, onTestFinished, vi } from 'vitest';
import { serveShop } from '../sample-app/serve-shop.js';
import { usePostgres } from '../../support/postgres.js';

const { server } = usePostgres();

it('the sample app keeps its coupons in PostgreSQL at DATABASE_URL, and releases one after a restart', async () => {
  vi.stubEnv('DATABASE_URL', server().url);
  onTestFinished(() => void vi.unstubAllEnvs());
  const before = await serveShop(1000);
  const { body: order } = await before.order();
  await before.close();

  const after = await serveShop(1000);
  await expect.poll(after.coupon).toMatchObject({ state: 'available' });
  expect(await after.pay(order.id)).toMatchObject({ status: 409 });
});
