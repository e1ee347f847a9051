import { AsyncLocalStorage } from 'node:async_hooks';
import { expect, it } from 'vitest';
import { fail } from '../../support/values.js';
import { onBothBrokers } from './both-brokers.js';

onBothBrokers('a store that a handler sets with AsyncLocalStorage.enterWith', (setStage) => {
  it.each([
    ['messages that arrive together', {}, {}],
    ['messages that wait for their turn', { concurrency: 1 }, {}],
    ['retries in place', { retry: { delays: [0] } }, { orderBy: () => 'key' }],
  ])('is not seen by other attempts: %s', async (_, jobs, options) => {
    const stage = await setStage();
    const app = await stage.connect({ queues: { jobs } });
    const storage = new AsyncLocalStorage<string>();
    const seen: unknown[] = [];
    await app.send('jobs', [1, 2, 3]);
    await app.holds('jobs', 3);

    const handle = (id: number, ctx: { attempt: number }) => {
      seen.push(storage.getStore());
      storage.enterWith(`tenant ${id}`);
      if ('retry' in jobs && ctx.attempt === 1) fail();
    };
    await storage.run('the subscriber', () => app.handle('jobs', handle, { options }));

    await stage.until(() => expect(seen).toHaveLength('retry' in jobs ? 6 : 3));
    storage.disable();
    expect(new Set(seen)).toEqual(new Set([undefined]));
  });
});
