import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { RabbitConsumers } from 'nestjs-warren';
import { expect, it, onTestFinished, vi } from 'vitest';
import { declared, eventually, observe, startApp, unique } from '../../support/index.js';

const TTL = 300;

/** Boots on an example file, with the test's own names and a short wait. */
async function startOn(example: string) {
  const folder = await mkdtemp(join(tmpdir(), 'warren-example-'));
  onTestFinished(() => rm(folder, { recursive: true }));
  const text = await readFile(join(import.meta.dirname, '../../support/fixtures', example), 'utf8');
  const file = join(folder, example);
  await writeFile(
    file,
    text.replace(/coupon\.[\w.]+\.(queue|exchange)\b/g, unique).replace('ttl: 15000', `ttl: ${TTL}`),
  );
  vi.stubEnv('COUPON_TTL', String(TTL));
  onTestFinished(() => void vi.unstubAllEnvs());
  return startApp({ file });
}

/** What Spring AMQP sends for this flow: no queue type, and the TTL as a long. */
async function declareAsSpring() {
  const channel = await (await observe()).channel();
  await channel.assertExchange(unique('coupon.event.exchange'), 'topic', { durable: true });
  await channel.assertQueue(unique('coupon.release.queue'), { durable: true });
  await channel.assertQueue(unique('coupon.release.delay.queue'), {
    durable: true,
    arguments: {
      'x-message-ttl': { '!': 'long', value: TTL },
      'x-dead-letter-exchange': unique('coupon.event.exchange'),
      'x-dead-letter-routing-key': 'coupon.release.routing.key',
    },
  });
}

it.each(['rabbit.yaml', 'application.yml'])('%s releases a coupon once its lock has waited', async (file) => {
  const { app, rabbit } = await startOn(file);
  const released = vi.fn((lock, ctx) => ({ lock, at: Date.now(), key: ctx.routingKey, acked: ctx.ack() }));
  await app.get(RabbitConsumers).subscribe(unique('coupon.release.queue'), released);

  const lockedAt = Date.now();
  await rabbit.publish(unique('coupon.event.exchange'), 'coupon.release.delay.routing.key', { coupon: 7 });

  await eventually(() => expect(released).toHaveReturnedTimes(1));
  const release = released.mock.results[0]?.value;
  expect(release).toMatchObject({ lock: { coupon: 7 }, key: 'coupon.release.routing.key' });
  expect(release.at - lockedAt).toBeGreaterThanOrEqual(TTL);
});

it("declares only the Spring service's objects, which that service can then declare too", async () => {
  await startOn('application.yml');

  expect(declared().exchanges).toEqual([unique('coupon.event.exchange')]);
  expect(declared().queues.toSorted()).toEqual(
    ['coupon.release.delay.queue', 'coupon.release.queue'].map(unique),
  );
  await expect(declareAsSpring()).resolves.toBeUndefined();
});

it('starts on the objects that a Spring service declared first', async () => {
  await declareAsSpring();

  await expect(startOn('application.yml')).resolves.toBeDefined();
});
