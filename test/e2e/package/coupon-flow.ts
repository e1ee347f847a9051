// The program that each installed app compiles and runs: the sample's shop, driven over HTTP.
import { setTimeout as sleep } from 'node:timers/promises';
import { PGlite } from '@electric-sql/pglite';
import { createPgConfig } from '@electric-sql/pglite/node-postgres';
import { Module } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { RabbitConsumers, RabbitModule, type RabbitClient } from 'nestjs-warren';
import { Pool } from 'pg';
import { ShopModule } from '../../../sample-app/src/shop.module.js';
import { ShopStore, type Coupon, type Order } from '../../../sample-app/src/shop.store.js';
import { recordDeclarations } from '../../../tools/broker/declarations.js';

const config = JSON.parse(process.env.CONFIG!);
process.env.COUPON_TTL = '100ms';

@Module({ imports: [RabbitModule.forRoot({ file: 'sample-app/rabbit.yaml', config }), ShopModule] })
class AppModule {}

// @ts-expect-error The shipped types are real ones: an exchange is not a number.
export const exchange: Parameters<RabbitClient['publish']>[0] = 1;

async function main() {
  const declarations = await recordDeclarations(config.connection.url);
  // The shop lets createPgConfig start PGlite, but the CommonJS build of PGlite then cannot find its files.
  const database = await PGlite.create();
  const shop = await Test.createTestingModule({ imports: [AppModule] })
    .overrideProvider(Pool)
    .useFactory({ factory: () => new Pool(createPgConfig(database)) })
    .compile();
  const app = shop.createNestApplication({ logger: ['error'], forceCloseConnections: true });
  try {
    await app.listen(0, '127.0.0.1');
    const url = await app.getUrl();
    const post = (path: string, couponId = '') =>
      fetch(url + path, { method: 'POST', body: new URLSearchParams({ couponId }) });
    const stateOf = async (id: string) =>
      ((await (await fetch(`${url}/coupons/${id}`)).json()) as Coupon).state;

    // The first release fails.
    const store = app.get(ShopStore);
    const release = store.release.bind(store);
    let attempts = 0;
    let finished = 0;
    store.release = async (tx, orderId) => {
      if (++attempts === 1) throw new Error('The database is down');
      return release(tx, orderId).finally(() => finished++);
    };
    // Releases wait for the payment, so that a slow machine cannot pay too late.
    await app.get(RabbitConsumers).pause('coupon.release.queue');
    const order = (await (await post('/coupon-orders/with-delay-queue', 'SAVE10')).json()) as Order;
    await post(`/coupon-orders/${order.id}/pay`);
    await app.get(RabbitConsumers).resume('coupon.release.queue');
    await post('/coupon-orders', 'SAVE20');
    for (const deadline = Date.now() + 30_000; finished < 2 && Date.now() < deadline;) await sleep(25);

    const outcome = {
      format: typeof require === 'function' ? 'commonjs' : 'module',
      paid: await stateOf('SAVE10'),
      unpaid: await stateOf('SAVE20'),
      attempts,
      unknown: (await post('/coupon-orders', 'NOPE')).status,
    };
    console.log(`outcome: ${JSON.stringify(outcome)}`);
  } finally {
    await app.close();
    await database.close();
    await declarations.deleteMarked(config.prefix);
  }
}

void main();
