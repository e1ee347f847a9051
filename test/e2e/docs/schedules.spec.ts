import * as warren from 'nestjs-warren';
import * as outbox from 'nestjs-warren/outbox';
import * as testing from 'nestjs-warren/testing';
import { expect, it, onTestFinished } from 'vitest';
import { parse } from 'yaml';
import { boot, payloads } from '../../support/memory-app.js';
import { useEmbeddedDatabase } from '../sample-app/embedded-database.js';
import { blocksOf, run } from './run-example.js';

const openPool = useEmbeddedDatabase();

const blocks = blocksOf('docs/schedules.md');

it("the schedules page's service releases only unpaid coupons, and its report is sent each night", async () => {
  const { Orders } = run(blocks('ts')[0]);
  const config = parse(blocks('yaml')[0]);
  config.queues['coupon.release'] = {};
  const [broker, pool] = [new testing.MemoryBroker({ patience: '30s' }), await openPool()];
  onTestFinished(() => pool.end());
  await pool.query('CREATE TABLE orders (id text, paid boolean)');
  const { app } = await boot({
    imports: [
      warren.RabbitModule.forRoot({ transport: broker, config }),
      outbox.OutboxModule.forRoot({ pool }),
    ],
    providers: [Orders],
  });
  const orders = app.get(Orders);
  await orders.place('1', 'SAVE10');
  await orders.place('2', 'SAVE20');
  expect(await orders.pay('1')).toBe('paid');
  await broker.advance('25h');
  expect(await orders.pay('2')).toBe('too late');
  expect(payloads(broker.messages('coupon.release'))).toEqual([{ couponId: 'SAVE20' }]);
  expect(payloads(broker.messages('reports'))[0]).toEqual({ kind: 'daily' });
});

it("the schedules page's test passes", async () => {
  const tests: (() => Promise<void>)[] = [];
  const { options } = await openPool();
  run(blocks('ts')[1], {
    vitest: { expect, it: (_: string, test: () => Promise<void>) => tests.push(test) },
    // The example gets this file's PGlite, because starting another takes seconds.
    '@electric-sql/pglite/node-postgres': { createPgConfig: () => options },
  });
  expect(tests).toHaveLength(1);
  await tests[0]();
});
