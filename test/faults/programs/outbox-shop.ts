// One of two instances of a shop. It places an order for every second coupon that is on sale, and releases the
// coupons of unpaid orders. A release only counts up, so nothing but the inbox stands in the way of a second one.
import 'reflect-metadata';
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Pool } from 'pg';
import { RabbitConsumers, RabbitModule } from '../../../src/index.js';
import { Inbox, Outbox, OutboxModule } from '../../../src/outbox/index.js';

const [connectionString, instance] = process.argv.slice(2);
const pool = new Pool({ connectionString, max: 12 });

class ShopModule {}
Module({
  imports: [
    RabbitModule.forRoot({ config: JSON.parse(process.env.CONFIG!) }),
    OutboxModule.forRoot({ pool }),
  ],
})(ShopModule);
const app = await NestFactory.createApplicationContext(ShopModule, {
  logger: ['fatal'],
  abortOnError: false,
});
const [outbox, inbox] = [app.get(Outbox), app.get(Inbox)];

await app.get(RabbitConsumers).subscribe<string>('releases', async (order, ctx) => {
  const result = await inbox.once(ctx, (tx) =>
    tx.query(
      `WITH noted AS (INSERT INTO handled VALUES ($1))
       UPDATE coupons SET releases = releases + 1 FROM orders
       WHERE orders.id = $1 AND NOT paid AND coupons.id = coupon`,
      [order],
    ),
  );
  if (!result) console.log('skipped a duplicate');
});
console.log('ready');

/** Each attempt has its own order id, so a message from one that was rolled back matches no order. */
function placeOrder(coupon: number, { rollBack }: { rollBack: boolean }) {
  return outbox.transaction(async (tx) => {
    const order = randomUUID();
    await outbox.send(tx, 'releases', order, { delay: 100 });
    await tx.query('INSERT INTO orders VALUES ($1, $2, $3)', [order, coupon, coupon % 5 === 0]);
    if (rollBack) throw new Error('The customer left');
  });
}

// An order that fails is placed again in the next round.
for (const pause = () => sleep(100); ; await pause()) {
  const { rows } = await pool
    .query<{ id: number }>(
      'SELECT id FROM coupons WHERE id % 2 = $1 EXCEPT SELECT coupon FROM orders ORDER BY 1',
      [instance],
    )
    .catch(() => ({ rows: [] }));
  const coupons = rows.values();
  const till = async () => {
    for (const { id } of coupons) {
      if (id % 9 === 0) await placeOrder(id, { rollBack: true }).catch(() => {});
      await placeOrder(id, { rollBack: false });
    }
  };
  await Promise.allSettled([till(), till(), till(), till()]);
}
