// Started by run-sample.ts, which builds the sample app and sets RABBITMQ_URL.
import { Test } from '@nestjs/testing';
import { RabbitAdmin, RabbitClient, RabbitModule } from 'nestjs-warren';
import { Pool } from 'pg';
import { ShopModule } from '../../sample-app/dist/shop.module.js';
import { ShopStore } from '../../sample-app/dist/shop.store.js';
import { runCommand, exitCodeOf } from '../command.js';
import { openVenue } from '../sample/venue.js';
import { shopOptions } from './shop-options.js';
import { tellStory, TIME_TO_PAY_MS } from './story.js';
import { WatchedStore } from './watched-store.js';

await runCommand(async (stopped) => {
  const venue = await openVenue('demo');
  const root = RabbitModule.forRoot(shopOptions(venue.url, venue.prefix, TIME_TO_PAY_MS));

  // The story uses up its coupons, so it gets the embedded database.
  delete process.env.DATABASE_URL;
  const shop = await Test.createTestingModule({ imports: [root, ShopModule, ...venue.imports] })
    .overrideProvider(ShopStore)
    .useFactory({ inject: [Pool], factory: (pool: Pool) => new WatchedStore(pool) })
    .compile();
  const app = shop.createNestApplication({ logger: false, forceCloseConnections: true });
  try {
    await app.listen(0, '127.0.0.1');
    const shopUrl = await app.getUrl();
    console.log(`The sample app is up at ${shopUrl}, on ${venue.name}.`);

    const story = tellStory({
      shopUrl,
      store: app.get<ShopStore, WatchedStore>(ShopStore),
      rabbit: app.get(RabbitClient),
      admin: app.get(RabbitAdmin),
    });
    const signal = await Promise.race([story, stopped]);
    if (signal) return exitCodeOf(signal);
    console.log('\nEvery outcome was right.');
    return 0;
  } finally {
    await app.close().finally(() => venue.tidy());
  }
});
