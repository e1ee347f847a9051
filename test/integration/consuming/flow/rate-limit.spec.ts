import { Subscribe } from 'nestjs-warren';
import { expect, it } from 'vitest';
import { fail, range, sorted, startJobs, startJobsBehindProxy } from '../jobs-app.js';

it('paces a backlog, retries included', async () => {
  const { consumers, send, expectLeft } = await startJobs({
    rateLimit: { max: 10, per: '250ms' },
    retry: { delays: [0] },
  });
  const starts: number[] = [];
  const done: number[] = [];
  await send(...range(15));
  const since = performance.now();

  await consumers.subscribe('jobs', (job: number, { attempt }) => {
    starts.push(performance.now());
    return attempt === 1 ? fail() : done.push(job);
  });

  await expect.poll(() => sorted(done)).toEqual(range(15));
  expect(starts).toHaveLength(30);
  // A busy machine can delay a start, but never bring one forward. The exact spacing is tested on a fake clock.
  expect(starts.filter((time, index) => time - since < index * 25)).toEqual([]);
  await expectLeft({});
});

it('is not reset by a reconnect, and does not hold up a shutdown', async () => {
  const { consumers, send, status, reconnect, expectLeft } = await startJobsBehindProxy({
    rateLimit: { max: 1, per: '10m' },
    prefetch: 2,
  });
  const started: number[] = [];
  await consumers.subscribe('jobs', (job: number) => started.push(job));
  await send(...range(5));
  // The third message is here only if the broker has had the ack of the first.
  await expect.poll(() => [started, status()?.waiting]).toEqual([[0], 2]);

  await reconnect();

  await expect.poll(status).toMatchObject({ running: 0, waiting: 2 });
  await expectLeft({ queued: 4 });
  expect(started).toEqual([0]);
});

it('gives each instance a rate of its own', async () => {
  const queue = { rateLimit: { max: 1, per: '10m' }, prefetch: 1 } as const;
  const instances = [await startJobs(queue), await startJobs(queue)];
  const started: number[] = [];
  for (const [index, { consumers }] of instances.entries())
    await consumers.subscribe('jobs', () => started.push(index));

  await instances[0]!.send(...range(6));

  await expect.poll(() => instances.map(({ status }) => status()?.waiting)).toEqual([1, 1]);
  await expect.poll(() => sorted(started)).toEqual([0, 1]);
});

it("warns at start-up of a rate that would run into the broker's consumer timeout", async () => {
  class Reports {
    @Subscribe('jobs')
    print() {}
  }

  const { logs } = await startJobs({ rateLimit: { max: 1, per: '1h' } }, { providers: [Reports] });

  expect(logs).toContainEqual(expect.stringMatching(/^warn: .*Reports.print .* for 20h.*Lower prefetch/));
});

it.each(['classic', 'quorum'] as const)(
  'parks nothing that waits through many deployments (%s)',
  async (type) => {
    const started = new Map<number, boolean>();
    for (let deployment = 1; deployment <= 8; deployment++) {
      const { consumers, send, status, expectLeft } = await startJobs({
        type,
        rateLimit: { max: 1, per: '1m' },
      });
      if (deployment === 1) await send(...range(10));
      await consumers.subscribe('jobs', (job: number, { redelivered }) => started.set(job, redelivered));
      await expect.poll(() => [started.size, status()?.waiting]).toEqual([deployment, 10 - deployment]);

      await expectLeft({ queued: 10 - deployment });
    }
    expect([...started.values()]).toEqual(range(8).map((index) => index > 0));
  },
);
