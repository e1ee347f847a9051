// Started by run-sample.ts, which builds the sample app and sets RABBITMQ_URL.
import { Test } from '@nestjs/testing';
import { RabbitAdmin, RabbitClient, RabbitModule } from 'nestjs-warren';
import { Outbox } from 'nestjs-warren/outbox';
import { Pool } from 'pg';
import { ShopModule } from '../../sample-app/dist/shop.module.js';
import { ShopStore } from '../../sample-app/dist/shop.store.js';
import { runCommand, exitCodeOf } from '../command.js';
import { openSampleBroker } from '../sample/sample-broker.js';
import { shopOptions } from './shop-options.js';
import { TIME_TO_PAY_MS } from './narration.js';
import { runScenarios } from './scenarios.js';
import { RecordingStore } from './recording-store.js';

await runCommand(async (stopped) => {
  const broker = await openSampleBroker('demo');
  const root = RabbitModule.forRoot(shopOptions(broker.url, broker.prefix, TIME_TO_PAY_MS));

  // The demo uses up its coupons, so it always runs on the in-memory database.
  delete process.env.DATABASE_URL;
  process.env.COUPON_TTL = `${TIME_TO_PAY_MS}ms`;
  const shop = await Test.createTestingModule({ imports: [root, ShopModule, ...broker.imports] })
    .overrideProvider(ShopStore)
    .useFactory({ inject: [Pool], factory: (pool: Pool) => new RecordingStore(pool) })
    .compile();
  const app = shop.createNestApplication({ logger: false, forceCloseConnections: true });
  try {
    await app.listen(0, '127.0.0.1');
    const shopUrl = await app.getUrl();
    console.log(`The sample app is up at ${shopUrl}, on ${broker.name}.`);

    const scenarios = runScenarios({
      shopUrl,
      store: app.get<ShopStore, RecordingStore>(ShopStore),
      rabbit: app.get(RabbitClient),
      outbox: app.get(Outbox),
      admin: app.get(RabbitAdmin),
    });
    const signal = await Promise.race([scenarios, stopped]);
    if (signal) return exitCodeOf(signal);
    console.log('\nEvery outcome was right.');
    return 0;
  } finally {
    await app.close().finally(() => broker.cleanUp());
  }
});
