import { expect, it } from 'vitest';
import { fail, startJobs } from '../jobs-app.js';

it.each(['classic', 'quorum', 'stream'] as const)(
  'probes with another key although a bad message fills the prefetch, and keeps the order (%s)',
  async (type) => {
    const { consumers, send, takeParked } = await startJobs({
      type,
      prefetch: 1,
      breaker: { failures: 2, within: '1m', pause: '20ms' },
      retry: { delays: [0, 0, 0] },
    });
    const handled: string[] = [];
    await consumers.subscribe('jobs', (job: string) => (job === 'a1' ? fail() : handled.push(job)), {
      orderBy: (job: string) => job[0],
    });

    await send('a1', 'a2', 'b1', 'a3', 'b2');

    expect(await takeParked()).toMatchObject({ json: 'a1', headers: { 'x-warren-reason': 'exhausted' } });
    await expect.poll(() => handled).toHaveLength(4);
    expect(handled.toSorted((a, b) => a[0]!.localeCompare(b[0]!))).toEqual(['a2', 'a3', 'b1', 'b2']);
  },
);
