import { once } from 'node:events';
import { expect, it } from 'vitest';
import { latch, startJobs, startJobsBehindProxy } from '../jobs-app.js';
import { unique } from '../../../support/index.js';

it('fails the message at once, and keeps the slot until the handler has ended', async () => {
  const { consumers, send, status, takeParked, expectLeft } = await startJobs({
    timeout: '100ms',
    concurrency: 1,
    retry: false,
  });
  const { opened, open } = latch();
  const started: string[] = [];
  await consumers.subscribe('jobs', (job: string) => (started.push(job), job === 'stuck' && opened));

  await send('stuck', 'next');

  expect((await takeParked()).json).toBe('stuck');
  await expect.poll(status).toMatchObject({ running: 1, waiting: 1 });
  expect(started).toEqual(['stuck']);
  open();
  await expect.poll(() => started).toEqual(['stuck', 'next']);
  await expectLeft({});
});

it('aborts a handler whose channel is gone, and parks no copy of what the broker took back', async () => {
  const { consumers, broker, proxy, expectLeft } = await startJobsBehindProxy({
    timeout: '1s',
    concurrency: 1,
    retry: false,
  });
  const seen: string[] = [];
  await consumers.subscribe('jobs', async (_, { redelivered, signal }) => {
    if (redelivered) return void seen.push('handled');
    proxy.cut();
    await once(signal, 'abort');
    seen.push(signal.reason.name);
  });

  await broker.send(unique('jobs'), 'job');

  await expect.poll(() => seen).toEqual(['TimeoutError', 'handled']);
  await expectLeft({});
});
