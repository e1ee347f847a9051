import { expect, it, onTestFinished, vi } from 'vitest';
import { deferred } from '../../../src/util/async.js';
import { ladder } from '../../support/delay-ladder.js';
import { watchApp } from '../../support/watch-app.js';
import { observe, unique } from '../../support/index.js';
import { startFrameProxy } from '../../support/frame-proxy.js';
import { method } from '../../support/frames.js';

const BINDS = [method(50, 20), method(40, 30)];

/** An app that has sent one delayed message, so that its part of the delay ladder is already declared. */
async function startShop() {
  const proxy = await startFrameProxy();
  const app = await watchApp({
    connection: { url: proxy.url },
    exchanges: { shop: {} },
    queues: { jobs: { bindings: [{ exchange: 'shop', routingKey: 'job' }] } },
  });
  const handled = await app.collect('jobs');
  await app.rabbit.send('jobs', 0, { delay: 1 });
  await expect.poll(() => handled).toEqual([0]);

  /** As a cluster whose metadata leader is frozen, where a binding is a write even if it exists. */
  function freezeBindings() {
    const thawed = deferred();
    const frozen = { held: 0, thaw: thawed.resolve };
    proxy.rules.toBroker = (frame) => {
      if (!BINDS.some((bind) => frame.is(bind))) return undefined;
      frozen.held++;
      return thawed.promise;
    };
    return frozen;
  }
  return { ...app, proxy, handled, freezeBindings };
}

function skipAMinute() {
  const now = performance.now.bind(performance);
  const clock = vi.spyOn(performance, 'now').mockImplementation(() => now() + 60_000);
  onTestFinished(() => clock.mockRestore());
}

it('delays messages and starts consumers while the ladder is declared again and the broker does not answer', async () => {
  const { rabbit, consumers, handled, freezeBindings } = await startShop();
  const frozen = freezeBindings();
  skipAMinute();

  await rabbit.send('jobs', 1, { delay: 1 });
  await expect.poll(() => frozen.held).toBeGreaterThan(0);
  await expect.poll(() => handled).toEqual([0, 1]);
  await consumers.pause('jobs');
  await consumers.resume('jobs');
  await rabbit.send('jobs', 2, { delay: 1 });

  await expect.poll(() => handled).toEqual([0, 1, 2]);
});

it('publishes, delays and consumes after a reconnect while bindings hang, and repairs them afterwards', async () => {
  const { rabbit, proxy, handled, freezeBindings } = await startShop();
  const channel = await (await observe()).channel();
  await channel.unbindQueue(unique('jobs'), unique('shop'), 'job');
  const frozen = freezeBindings();

  proxy.cut();
  await Promise.all([rabbit.send('jobs', 1), rabbit.send('jobs', 2, { delay: 1 })]);
  await expect.poll(() => new Set(handled)).toEqual(new Set([0, 1, 2]));

  frozen.thaw();
  await vi.waitFor(() => rabbit.publish('shop', 'job', 3), 10_000);
  await expect.poll(() => handled).toContain(3);
});

it('repairs a deleted part of the ladder in the background', async () => {
  const { rabbit, handled } = await startShop();
  const broker = await observe();
  const gate = ladder(`gate.queue.${unique('jobs')}`);
  await broker.deleteQueue(gate);
  skipAMinute();

  await rabbit.send('jobs', 1, { delay: 1 });

  await expect.poll(() => handled).toEqual([0, 1]);
  await vi.waitFor(async () => (await broker.channel()).checkQueue(gate), 10_000);
});

it('accepts a message whose wait queue was deleted while the app had no use for it', async () => {
  const { rabbit } = await startShop();
  const broker = await observe();
  await rabbit.send('jobs', 1, { delay: '1000s' });
  await broker.deleteQueue(ladder('wait.1000000'));
  skipAMinute();

  await rabbit.send('jobs', 2, { delay: '1000s' });

  expect(await broker.count(ladder('wait.1000000'))).toBe(1);
});
