import { AsyncLocalStorage } from 'node:async_hooks';
import { setImmediate } from 'node:timers/promises';
import type { ConsumeMiddleware } from 'nestjs-warren';
import { expect, it } from 'vitest';
import { unique } from '../../support/index.js';
import { fail, startJobs } from './jobs-app.js';

it('wraps each attempt, outermost first, and carries its async context to the handler', async () => {
  const storage = new AsyncLocalStorage<string>();
  const trail: string[] = [];
  const named =
    (name: string): ConsumeMiddleware =>
    async (ctx, next) => {
      trail.push(`${name} ${ctx.attempt}`);
      await storage.run(name, next).finally(() => trail.push(`/${name}`));
    };
  const { consumers, send } = await startJobs(
    { retry: { delays: [0] } },
    { middleware: { consume: [named('outer'), named('inner')] } },
  );
  await consumers.subscribe('jobs', (_, ctx) => {
    trail.push(`in ${storage.getStore()}`);
    if (ctx.attempt === 1) fail();
  });

  await send('job');

  await expect
    .poll(() => trail)
    .toEqual([1, 2].flatMap((n) => [`outer ${n}`, `inner ${n}`, 'in inner', '/inner', '/outer']));
});

it('sees a body that cannot be decoded fail', async () => {
  const errors: string[] = [];
  const watch: ConsumeMiddleware = (_, next) =>
    next().catch((error: Error) => (errors.push(error.message), Promise.reject(error)));
  const { consumers, broker, takeParked } = await startJobs({}, { middleware: { consume: [watch] } });
  await consumers.subscribe('jobs', fail);

  await broker.send(unique('jobs'), Buffer.from('not JSON'));

  await takeParked();
  expect(errors).toEqual([expect.stringContaining('cannot be decoded')]);
});

it.each(['auto', 'manual'] as const)(
  'has handled a message that it skips, or whose error it swallows (%s)',
  async (ack) => {
    const passed: string[] = [];
    const lenient: ConsumeMiddleware = async (ctx, next) => {
      if (ctx.content.includes('swallowed')) await next().catch(() => {});
      passed.push(JSON.parse(ctx.content.toString()));
    };
    const { consumers, send, expectLeft } = await startJobs(
      { ack, prefetch: 1, retry: false },
      { middleware: { consume: [lenient] } },
    );
    await consumers.subscribe('jobs', fail);

    await send('skipped', 'swallowed', 'last');

    await expect.poll(() => passed).toEqual(['skipped', 'swallowed', 'last']);
    await expectLeft({});
  },
);

it.each([
  ['at once', fail],
  ['later', () => setImmediate().then(fail)],
])('loses no failure by forgetting to await next, when the handler throws %s', async (_, handler) => {
  const forgetful: ConsumeMiddleware = async (_, next) => void next();
  const { consumers, send, takeParked } = await startJobs(
    { retry: false },
    { middleware: { consume: [forgetful] } },
  );
  await consumers.subscribe('jobs', handler);

  await send('job');

  expect((await takeParked()).headers['x-exception-message']).toBe('The database is down');
});
