import type { RabbitClient } from 'nestjs-warren';
import { expect, it } from 'vitest';
import { deferred } from '../../../src/util/async.js';
import { startFrameProxy } from '../../support/frame-proxy.js';
import { method } from '../../support/frames.js';
import { watchApp } from '../../support/watch-app.js';
import { serve, startCaller } from '../rpc/rpc-app.js';
import { observe, unique } from '../../support/index.js';

const CONFIRM = method(60, 80);

/** The broker takes every message, but its confirms wait, so the app's share of the publish buffer stays full. */
async function slowBroker(bound: object = { maxPending: 1 }) {
  const proxy = await startFrameProxy();
  const config = { connection: { url: proxy.url }, publish: { timeout: '1m', ...bound } } as const;

  async function whileFull(rabbit: RabbitClient, work: () => Promise<void>) {
    const confirms = deferred();
    proxy.rules.toClient = (frame) => (frame.is(CONFIRM) ? confirms.promise : undefined);
    const filler = rabbit.send('busy', 'fills the publish buffer');
    await expect(rabbit.send('busy', 'one too many')).rejects.toMatchObject({ code: 'NOT_SENT' });
    await work().finally(confirms.resolve);
    await filler;
  }
  return { config, whileFull };
}

it.each([{ maxPending: 1 }, { maxPendingBytes: 1 }])(
  'parks a failed message while callers fill the publish buffer to %o',
  async (bound) => {
    const { config, whileFull } = await slowBroker(bound);
    const { rabbit, consumers } = await watchApp({ ...config, queues: { jobs: { retry: false }, busy: {} } });
    await consumers.subscribe('jobs', () => Promise.reject(new Error('broken')));
    const broker = await observe();

    await whileFull(rabbit, async () => {
      await broker.send(unique('jobs'), 1);
      expect((await broker.take(`${unique('jobs')}.dlq`)).json).toBe(1);
    });
  },
);

it('answers a request while callers fill the publish buffer', async () => {
  const { config, whileFull } = await slowBroker();
  const server = await serve((n) => 2 * n, { config: { ...config, queues: { calls: {}, busy: {} } } });
  const { rabbit } = await startCaller();

  await whileFull(server.rabbit, async () => {
    expect(await rabbit.request('', 'calls', 21)).toBe(42);
  });
});
