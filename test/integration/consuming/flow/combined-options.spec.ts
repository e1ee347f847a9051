import { setTimeout as work } from 'node:timers/promises';
import { expect, it } from 'vitest';
import { fail, range, startJobsBehindProxy } from '../jobs-app.js';
import { overlap } from './concurrency-counter.js';

const KEYS = 8;

it.each(['classic', 'quorum'] as const)(
  'all controls together keep their limits and the order through an outage and a reconnect (%s)',
  async (type) => {
    const { consumers, send, proxy, eventsOf, expectLeft } = await startJobsBehindProxy({
      type,
      prefetch: 24,
      concurrency: 2,
      rateLimit: { max: 10, per: '200ms' },
      breaker: { failures: 2, within: '1m', pause: '30ms' },
      retry: { delays: ['10ms', '10ms'] },
      timeout: '10s',
    });
    const calls = overlap();
    const starts: number[] = [];
    const sizes = new Set<number>();
    const stored = new Set<number>();
    await send(...range(80));
    const since = performance.now();

    await consumers.subscribe(
      'jobs',
      (jobs: number[]) =>
        calls.during(async () => {
          const call = starts.push(performance.now());
          sizes.add(jobs.length);
          await work(50);
          if (call === 8 || call === 20) proxy.cut();
          if (call >= 4 && call <= 12) fail();
          for (const job of jobs) stored.add(job);
        }),
      { orderBy: (job: number) => job % KEYS, batch: { size: 4, wait: '20ms' } },
    );

    await expect.poll(() => stored.size).toBe(80);
    await expect.poll(() => eventsOf('consumer.started').length).toBeGreaterThan(1);
    for (const key of range(KEYS)) {
      const ofKey = (job: number) => job % KEYS === key;
      expect([...stored].filter(ofKey)).toEqual(range(80).filter(ofKey));
    }
    expect([calls.most, Math.max(...sizes)]).toEqual([2, 4]);
    expect(starts.filter((time, index) => time - since < index * 20)).toEqual([]);
    expect(eventsOf('breaker.closed')).not.toEqual([]);
    await expectLeft({});
  },
);
