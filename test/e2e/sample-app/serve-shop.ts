import type { ModuleMetadata } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { RabbitModule } from 'nestjs-warren';
import { MemoryBroker } from 'nestjs-warren/testing';
import { Pool } from 'pg';
import { onTestFinished, vi } from 'vitest';
import { AppModule } from '../../../sample-app/src/app.module.js';
import { ShopModule } from '../../../sample-app/src/shop.module.js';
import { shopOptions } from '../../../tools/demo/shop-options.js';
import { brokerUrl, captureLogs, testPrefix } from '../../support/index.js';

/** Serves the shop on RabbitMQ with the test's queue names. Without `pool`, the shop opens its own database. */
export function serveShop(timeToPay: number, pool?: Pool) {
  setTimeToPay(`${timeToPay}ms`);
  return serve([RabbitModule.forRoot(shopOptions(brokerUrl, testPrefix(), timeToPay)), ShopModule], pool);
}

/** Serves the sample's own AppModule on a MemoryBroker, with 30 minutes to pay. */
export async function serveShopInMemory(pool: Pool) {
  setTimeToPay('30m');
  // PGlite can take seconds for a statement on a busy machine.
  const broker = new MemoryBroker({ patience: '30s' });
  return { broker, ...(await serve([AppModule, broker.asModule()], pool)) };
}

function setTimeToPay(duration: string) {
  vi.stubEnv('COUPON_TTL', duration);
  onTestFinished(() => void vi.unstubAllEnvs());
}

async function serve(imports: ModuleMetadata['imports'], pool?: Pool) {
  const builder = Test.createTestingModule({ imports });
  if (pool) builder.overrideProvider(Pool).useValue(pool);
  const { logger, logs } = captureLogs();
  const app = (await builder.compile()).createNestApplication({ logger, forceCloseConnections: true });
  let closing: Promise<void> | undefined;
  const close = () => (closing ??= app.close());
  onTestFinished(close);
  await app.listen(0, '127.0.0.1');
  const url = await app.getUrl();

  async function http(method: string, path: string, body?: unknown, more = {}) {
    const headers = { 'content-type': 'application/json', ...more };
    const response = await fetch(url + path, { method, headers, body: JSON.stringify(body) });
    return { status: response.status, body: (await response.json()) as any };
  }

  return {
    app,
    logs,
    close,
    http,
    order: (couponId = 'SAVE10', path = '/coupon-orders') => http('POST', path, { couponId }),
    pay: (orderId: string) => http('POST', `/coupon-orders/${orderId}/pay`),
    coupon: async () => (await http('GET', '/coupons/SAVE10')).body,
  };
}
