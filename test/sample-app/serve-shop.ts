import { Test } from '@nestjs/testing';
import { RabbitModule } from 'nestjs-warren';
import { Pool } from 'pg';
import { onTestFinished } from 'vitest';
import { ShopModule } from '../../sample-app/src/shop.module.js';
import { shopOptions } from '../../tools/demo/shop-options.js';
import { brokerUrl, captureLogs, testPrefix } from '../support/index.js';

/** Serves the shop on the test's own queues: on `pool`, or else on the database that it opens itself. */
export async function serveShop(timeToPay: number, pool?: Pool) {
  const root = RabbitModule.forRoot(shopOptions(brokerUrl, testPrefix(), timeToPay));
  const builder = Test.createTestingModule({ imports: [root, ShopModule] });
  if (pool) builder.overrideProvider(Pool).useValue(pool);
  const { logger } = captureLogs();
  const app = (await builder.compile()).createNestApplication({ logger, forceCloseConnections: true });
  let closing: Promise<void> | undefined;
  const close = () => (closing ??= app.close());
  onTestFinished(close);
  await app.listen(0, '127.0.0.1');
  const url = await app.getUrl();

  async function http(method: string, path: string, body?: unknown) {
    const headers = { 'content-type': 'application/json' };
    const response = await fetch(url + path, { method, headers, body: JSON.stringify(body) });
    return { status: response.status, body: (await response.json()) as any };
  }

  return {
    app,
    close,
    http,
    order: (couponId = 'SAVE10') => http('POST', '/orders', { couponId }),
    pay: (orderId: string) => http('POST', `/orders/${orderId}/pay`),
    coupon: async () => (await http('GET', '/coupons/SAVE10')).body,
  };
}
