import { RabbitAdmin, type RabbitConfig } from 'nestjs-warren';
import { expect, it } from 'vitest';
import { ladder } from '../../support/delay-ladder.js';
import { observe, unique } from '../../support/index.js';
import { ownBroker } from '../../support/own-broker.js';
import { numbers, watchApp } from '../../support/watch-app.js';

const broker = ownBroker(() => ({}));

const start = (config: RabbitConfig) =>
  watchApp({ ...config, shutdown: { timeout: 100 }, connection: { url: broker().url } });

/** The app closes while the broker is down, so any message found afterwards was stored by the broker, not resent. */
async function expectAfterCrash(app: { close: () => Promise<void> }, queue: string, count: number) {
  await broker().kill();
  await app.close();
  await broker().restart();
  const observer = await observe(broker().url);
  await expect.poll(() => observer.count(queue)).toBe(count);
}

it('keeps delayed messages whose wait queue was created just before a crash', async () => {
  const app = await start({ queues: { jobs: {} } });

  await Promise.all(numbers(100).map((index) => app.rabbit.send('jobs', index, { delay: '1000s' })));

  await expectAfterCrash(app, ladder('wait.1000000'), 100);
});

it("keeps another client's message in a quorum queue that start-up created just before a crash", async () => {
  const other = await observe(broker().url);
  const app = await start({ queues: { jobs: { type: 'quorum' } } });

  await other.publish('', unique('jobs'), 'from another client');

  await expectAfterCrash(app, unique('jobs'), 1);
});

it('keeps a transaction in a quorum queue that admin.declare created just before a crash', async () => {
  const app = await start({});
  const late = { name: unique('late'), type: 'quorum', parkIn: false, retry: false } as const;
  await app.app.get(RabbitAdmin).declare({ queues: { late } });

  await app.rabbit.transaction((tx) => tx.publish('', 'late', 1));

  await expectAfterCrash(app, unique('late'), 1);
});

it('keeps the messages of a new queue when no temporary one can be created', async () => {
  // A name this long leaves no room for the suffix.
  const name = unique('jobs').padEnd(160, 'x');
  const app = await start({});
  await app.app.get(RabbitAdmin).declare({ queues: { jobs: { name, type: 'quorum' } } });

  await app.rabbit.send('jobs', 1);

  await expectAfterCrash(app, name, 1);
});
