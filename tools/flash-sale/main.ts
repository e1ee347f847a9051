// Started by run-sample.ts, which builds the sample app and sets RABBITMQ_URL.
import { join } from 'node:path';
import { NestFactory } from '@nestjs/core';
import { RabbitAdmin, RabbitModule } from 'nestjs-warren';
import { LimitedStore } from '../../sample-app/dist/flash-sale/limited-store.js';
import { OrdersService } from '../../sample-app/dist/flash-sale/orders.service.js';
import { runCommand, exitCodeOf } from '../command.js';
import { openSampleBroker } from '../sample/sample-broker.js';
import { LoadGenerator } from './load-generator.js';
import { report } from './report.js';
import { formatCount, readSaleOptions } from './options.js';
import { showProgress } from './progress.js';

await runCommand(async (stopped) => {
  const sale = readSaleOptions(process.argv.slice(2));
  const { orders, capacity } = sale;
  const broker = await openSampleBroker('sale');
  const { prefix } = broker;
  const queue = `${prefix}.sale.orders.queue`;
  const root = RabbitModule.forRoot({
    file: join(import.meta.dirname, '../../sample-app/flash-sale.yaml'),
    config: {
      prefix,
      exchanges: { 'sale.exchange': { name: `${prefix}.sale.exchange` } },
      queues: { 'sale.orders.queue': { name: queue } },
    },
  });
  const store = new LimitedStore(capacity, orders);
  const module = {
    module: class FlashSaleModule {},
    imports: [root, ...broker.imports],
    providers: [OrdersService, { provide: LimitedStore, useValue: store }],
  };

  const interrupted = new AbortController();
  void stopped.then(() => interrupted.abort());
  const app = await NestFactory.createApplicationContext(module, { logger: false, abortOnError: false });
  try {
    console.log(
      `${formatCount(orders)} orders on ${broker.name}. The store fails above ${formatCount(capacity)} a second.\n`,
    );
    const load = new LoadGenerator(app.get(OrdersService), orders);
    const run = { orders, load, store, queue, admin: app.get(RabbitAdmin) };
    void load.run();
    const depths = await showProgress(run, interrupted.signal);
    if (interrupted.signal.aborted) return exitCodeOf(await stopped);
    report(sale, run, depths);
    return 0;
  } finally {
    await app.close().finally(() => broker.cleanUp());
  }
});
