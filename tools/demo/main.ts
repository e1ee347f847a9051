// Started by run-sample.ts, which builds the sample app and sets RABBITMQ_URL.
import { randomBytes } from 'node:crypto';
import { Test } from '@nestjs/testing';
import { connect } from 'amqplib';
import { RabbitModule } from 'nestjs-warren';
import { Pool } from 'pg';
import { ShopModule } from '../../sample-app/dist/shop.module.js';
import { ShopStore } from '../../sample-app/dist/shop.store.js';
import { recordDeclarations } from '../broker/declarations.js';
import { command, exitCodeOf } from '../command.js';
import { shopOptions } from './shop-options.js';
import { tellStory, TIME_TO_PAY_MS } from './story.js';
import { WatchedStore } from './watched-store.js';

await command(async (stopped) => {
  const url = process.env.RABBITMQ_URL;
  if (!url) throw new Error('Start the demo with `npm run demo`.');
  const prefix = `demo-${randomBytes(3).toString('hex')}`;
  const declarations = await recordDeclarations(url).catch((error: NodeJS.ErrnoException) => {
    throw new Error(`Cannot connect to the broker at RABBITMQ_URL: ${error.message || error.code}`);
  });

  // The story uses up its coupons, so it gets the embedded database.
  delete process.env.DATABASE_URL;
  const shop = await Test.createTestingModule({
    imports: [RabbitModule.forRoot(shopOptions(url, prefix, TIME_TO_PAY_MS)), ShopModule],
  })
    .overrideProvider(ShopStore)
    .useFactory({ inject: [Pool], factory: (pool: Pool) => new WatchedStore(pool) })
    .compile();
  const store = shop.get<ShopStore, WatchedStore>(ShopStore);
  const app = shop.createNestApplication({ logger: false, forceCloseConnections: true });
  const connection = await connect(url);
  try {
    await app.listen(0, '127.0.0.1');
    const shopUrl = await app.getUrl();
    const { product, version } = connection.connection.serverProperties;
    console.log(`The sample app is up at ${shopUrl}, on ${product} ${version}.`);

    const channel = await connection.createChannel();
    const story = tellStory({ shopUrl, store, channel, releaseQueue: `${prefix}.coupon.release.queue` });
    const signal = await Promise.race([story, stopped]);
    if (signal) return exitCodeOf(signal);
    console.log('\nEvery outcome was right.');
    return 0;
  } finally {
    await Promise.allSettled([app.close(), connection.close()]);
    await declarations.deleteMarked(prefix);
  }
});
