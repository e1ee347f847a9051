import { describe, expect, it } from 'vitest';
import type { QueueConfig } from '../../../../src/index.js';
import { fail, range } from '../../../support/values.js';
import { byLetter, memoryJobs } from './memory-jobs.js';

const breaker = { failures: 2, within: '1m', pause: '1s' } as const;
const jobsOf = (key: string, count: number) => range(count, 1).map((index) => key + index);

/** The job `a0` always fails, and so does every other while the database is down. */
async function poisoned(queue: QueueConfig, options: object = byLetter) {
  const jobs = await memoryJobs({ breaker, retry: { delays: [10, 10, 10] }, ...queue });
  const database = { up: true };
  const handled: string[] = [];
  await jobs.consumers.subscribe<string>(
    'jobs',
    (job) => (job === 'a0' || !database.up ? fail() : handled.push(job)),
    options,
  );
  return { ...jobs, database, handled };
}

describe('a message that keeps failing as the probe', () => {
  it.each<QueueConfig>([
    { prefetch: 1 },
    { prefetch: 5 },
    { prefetch: 1, type: 'quorum', singleActiveConsumer: true },
  ])('takes turns with a key that is beyond the prefetch (%j)', async (queue) => {
    const { send, advance, handled, parked, status, consumers } = await poisoned(queue);
    await consumers.pause('jobs');
    await send('a0', ...jobsOf('a', 9), ...jobsOf('b', 30));

    await Promise.all([consumers.resume('jobs'), advance('1m')]);

    expect(parked()).toEqual(['a0']);
    expect(handled.filter((job) => job < 'b')).toEqual(jobsOf('a', 9));
    expect(handled.filter((job) => job > 'b')).toEqual(jobsOf('b', 30));
    expect(status()).toMatchObject({ state: 'running', breaker: 'closed' });
  });

  it('leaves the prefetch as it was configured, once it is parked', async () => {
    const { send, advance, database, status, parked } = await poisoned({ prefetch: 1 });
    await send('a0', 'b1');
    await advance('1m');
    expect(parked()).toEqual(['a0']);

    database.up = false;
    await send('c1', 'd1', 'e1');
    await advance(500);

    expect(status().waiting).toBe(1);
  });

  it('is parked once a batch of other messages has succeeded', async () => {
    const { consumers, send, advance, parked } = await memoryJobs({
      breaker,
      retry: { delays: [10, 10, 10] },
    });
    await consumers.subscribe<string>('jobs', (batch) => batch.includes('a0') && fail(), {
      ...byLetter,
      batch: { size: 2, wait: 10 },
    });
    await send('a0');
    await advance('10s');

    await send('b1', 'c1', 'd1');
    await advance('1m');

    expect(parked()).toEqual(['a0']);
  });

  it('is not blamed for the next outage, if it ended the last one by succeeding', async () => {
    const { send, advance, database, handled, parked } = await poisoned({});

    for (const _ of range(2)) {
      database.up = false;
      await send('b1');
      await advance('10s');
      database.up = true;
      await advance('2s');
    }

    expect([handled, parked()]).toEqual([['b1', 'b1'], []]);
  });

  it('is named in an event, and stalls the consumer if all the rest share its key', async () => {
    const { send, advance, status, health, warnings, eventsOf } = await poisoned({});

    await send('a0', ...jobsOf('a', 139));
    await advance('5m');

    const reason = expect.stringMatching(/"id-a0".*breaker.maxProbes/);
    expect([status(), health()]).toMatchObject([{ state: 'stalled', reason }, 'down']);
    expect([warnings(), eventsOf('consumer.stalled').length]).toEqual([[reason], 1]);
  });

  it.each([
    ['with an order key', byLetter],
    ['without one', {}],
  ])('is parked at breaker.maxProbes, %s', async (_, options) => {
    const { send, advance, handled, eventsOf } = await poisoned(
      { breaker: { ...breaker, maxProbes: 5 } },
      options,
    );
    await send('a0');
    await advance('4500ms');
    expect(eventsOf('message.parked')).toEqual([]);

    await advance('1s');
    expect(eventsOf('message.parked')).toMatchObject([{ messageId: 'id-a0', reason: 'max-probes' }]);
    await send(...jobsOf('a', 139));
    await advance('2s');
    expect(handled).toEqual(jobsOf('a', 139));
  });
});

it.each([1, 20])('does not report an outage of all keys as a stall, with prefetch %i', async (prefetch) => {
  const { send, advance, database, eventsOf, handled, parked } = await poisoned({ prefetch });
  database.up = false;
  await send('b1', 'c1', 'b2', 'c2');
  await advance('5m');

  database.up = true;
  await advance('5s');

  expect([eventsOf('consumer.stalled'), parked()]).toEqual([[], []]);
  expect(handled.toSorted()).toEqual(['b1', 'b2', 'c1', 'c2']);
});

describe("the broker's consumer timeout", () => {
  it('neither restarts the retries in place, nor cuts their delays short', async () => {
    const { consumers, send, advance, broker, parked } = await memoryJobs({
      retry: { delays: ['20m', '45m'] },
    });
    const since = broker.now();
    const minutes: number[] = [];
    await consumers.subscribe(
      'jobs',
      () => (minutes.push((broker.now() - since) / 60_000), fail()),
      byLetter,
    );

    await send('a1');
    await advance('2h');

    expect([minutes, parked()]).toEqual([[0, 20, 65], ['a1']]);
  });

  it("is reported before it uses up a quorum queue's delivery limit", async () => {
    const { send, advance, database, warnings, parked } = await poisoned({
      type: 'quorum',
      breaker: { ...breaker, pause: '1m' },
    });
    database.up = false;
    await send('b1', 'c1');

    await advance('8h');

    expect(parked()).toEqual([]);
    expect(warnings()).toContainEqual(
      expect.stringMatching(/"id-b1" has been returned 15 times.* 20.*deliveryLimit/),
    );
  });
});
