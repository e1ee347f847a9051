import { expect, it } from 'vitest';
import { observe, unique } from '../../support/index.js';
import { deadLettersRetryAfter, ownBroker } from '../../support/own-broker.js';
import { distinct, numbers, watchApp } from '../../support/watch-app.js';

// The broker retries dead letters so often that one attempt happens in each phase of its boot.
const broker = ownBroker(() => ({ erlangFlags: deadLettersRetryAfter(10) }));

/** Mnesia restores bindings in the order of their exchange names: the delay ladder's, then these, then the target's. */
async function crowdBindings() {
  const [crowd, observer] = [unique('many'), await observe(broker().url)];
  const channel = await observer.channel();
  await channel.assertExchange(crowd, 'topic');
  await channel.assertQueue(crowd);
  // Each word of a binding pattern takes time to restore, so long patterns slow the boot.
  await Promise.all(numbers(200).map((key) => channel.bindQueue(crowd, crowd, key + '.a'.repeat(100))));
}

it('loses no delayed message that expires while the broker restores its bindings', async () => {
  await crowdBindings();
  const { rabbit, collect, becomes } = await watchApp({
    connection: { url: broker().url },
    exchanges: { shop: {} },
    queues: { releases: { bindings: [{ exchange: 'shop', routingKey: 'due' }] } },
  });
  const arrived = await collect('releases');
  const publish = (key: string, payload: number) => rabbit.publish('shop', key, payload, { delay: '3s' });
  await publish('due', 0);

  // These are more messages than a gate queue can hold back, so the sink queue must have been restored too.
  await Promise.all(numbers(40, 1).flatMap((id) => [publish('matches nothing', -id), publish('due', id)]));
  await broker().kill();
  expect(arrived.length).toBeLessThan(41);
  await broker().restart();

  await becomes('up');
  await expect
    .poll(() => distinct(arrived).toSorted((a, b) => a - b), { timeout: 60_000 })
    .toEqual(numbers(41));
});
