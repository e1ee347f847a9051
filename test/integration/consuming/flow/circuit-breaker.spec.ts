import { RpcError, RpcHandler } from 'nestjs-warren';
import { expect, it } from 'vitest';
import { fail, latch, range, sorted, startJobs, startJobsBehindProxy } from '../jobs-app.js';
import { unique } from '../../../support/index.js';

it('carries a backlog through an outage of more probes than it has attempts, and logs two lines', async () => {
  const { consumers, send, status, eventsOf, logs, expectLeft } = await startJobs({
    breaker: { failures: 2, within: '1m', pause: '20ms' },
    retry: { delays: [0] },
    concurrency: 1,
  });
  const { opened, open } = latch();
  const stored: number[] = [];
  let calls = 0;
  await send(...range(5));

  await consumers.subscribe('jobs', async (job: number) => {
    if (++calls <= 20) fail();
    await opened;
    stored.push(job);
  });

  await expect.poll(() => calls).toBe(21);
  await expect.poll(status).toMatchObject({ breaker: 'probing', running: 1, waiting: 4 });
  open();
  await expect.poll(() => sorted(stored)).toEqual(range(5));
  expect(status()).toMatchObject({ breaker: 'closed' });
  expect([...eventsOf('breaker.opened'), ...eventsOf('breaker.closed')]).toHaveLength(2);
  expect(logs.filter((line) => line.includes('The breaker'))).toEqual([
    expect.stringMatching(/^warn: The breaker of queue "jobs" is open/),
    expect.stringMatching(/^log: The breaker of queue "jobs" has closed/),
  ]);
  await expectLeft({});
});

it('holds only prefetch while open, stays open across a reconnect, and returns all at shutdown', async () => {
  const { consumers, send, status, broker, reconnect, expectLeft } = await startJobsBehindProxy({
    breaker: { failures: 2, within: '1m', pause: '5m' },
    retry: { delays: [0] },
    concurrency: 1,
    prefetch: 4,
  });
  let calls = 0;
  await send(...range(10));
  await consumers.subscribe('jobs', () => (calls++, fail()));
  await expect.poll(status).toMatchObject({ breaker: 'open', running: 0, waiting: 4 });
  await expect.poll(() => broker.count(unique('jobs'))).toBe(6);

  await reconnect();

  await expect.poll(status).toMatchObject({ state: 'running', breaker: 'open', waiting: 4 });
  await expectLeft({ queued: 10 });
  expect(calls).toBe(2);
});

it("counts a request's unexpected errors, and neither its refusals nor one that expired", async () => {
  class Prices {
    @RpcHandler('jobs')
    quote(item: string) {
      if (item === 'unknown') throw new RpcError('NO_SUCH_ITEM', 'Not sold here');
      return item === 'broken' ? fail() : 1;
    }
  }
  const { rabbit, status } = await startJobs(
    { breaker: { failures: 2, within: '1m', pause: '300ms' } },
    { providers: [Prices] },
  );
  const ask = (item: string, timeout = 20_000) =>
    rabbit.request('', 'jobs', item, { timeout }).catch(({ code }) => code);
  const expectIdle = (breaker: string) =>
    expect.poll(status).toMatchObject({ breaker, running: 0, waiting: 0 });

  expect(await Promise.all([ask('unknown'), ask('unknown')])).toEqual(['NO_SUCH_ITEM', 'NO_SUCH_ITEM']);
  await expectIdle('closed');
  expect(await Promise.all([ask('broken'), ask('broken')])).toEqual(['INTERNAL', 'INTERNAL']);
  await expectIdle('open');
  await ask('broken', 50);
  expect(await ask('unknown')).toBe('NO_SUCH_ITEM');
  await expectIdle('open');
  expect(await ask('tea')).toBe(1);
  await expectIdle('closed');
});
