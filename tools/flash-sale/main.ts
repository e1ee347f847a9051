// Started by run-sample.ts, which builds the sample app and sets RABBITMQ_URL.
import { join } from 'node:path';
import { NestFactory } from '@nestjs/core';
import { RabbitAdmin, RabbitModule } from 'nestjs-warren';
import { FragileStore } from '../../sample-app/dist/flash-sale/fragile-store.js';
import { OrderDesk } from '../../sample-app/dist/flash-sale/order-desk.js';
import { runCommand, exitCodeOf } from '../command.js';
import { openVenue } from '../sample/venue.js';
import { Crowd } from './crowd.js';
import { report } from './report.js';
import { figure, readSale } from './sale.js';
import { watchSale } from './watch.js';

await runCommand(async (stopped) => {
  const sale = readSale(process.argv.slice(2));
  const { orders, capacity } = sale;
  const venue = await openVenue('sale');
  const { prefix } = venue;
  const queue = `${prefix}.sale.orders.queue`;
  const root = RabbitModule.forRoot({
    file: join(import.meta.dirname, '../../sample-app/flash-sale.yaml'),
    config: {
      prefix,
      exchanges: { 'sale.exchange': { name: `${prefix}.sale.exchange` } },
      queues: { 'sale.orders.queue': { name: queue } },
    },
  });
  const store = new FragileStore(capacity, orders);
  const module = {
    module: class FlashSaleModule {},
    imports: [root, ...venue.imports],
    providers: [OrderDesk, { provide: FragileStore, useValue: store }],
  };

  const interrupted = new AbortController();
  void stopped.then(() => interrupted.abort());
  const app = await NestFactory.createApplicationContext(module, { logger: false, abortOnError: false });
  try {
    console.log(
      `${figure(orders)} orders on ${venue.name}. The store fails above ${figure(capacity)} a second.\n`,
    );
    const crowd = new Crowd(app.get(OrderDesk), orders);
    const scene = { orders, crowd, store, queue, admin: app.get(RabbitAdmin) };
    void crowd.rush();
    const depths = await watchSale(scene, interrupted.signal);
    if (interrupted.signal.aborted) return exitCodeOf(await stopped);
    report(sale, scene, depths);
    return 0;
  } finally {
    await app.close().finally(() => venue.tidy());
  }
});
