import { expect, it } from 'vitest';
import type { RabbitContext } from '../../../../src/index.js';
import { fail, range } from '../../../support/values.js';
import { fakeConsumer } from '../fake-consumer.js';

async function batching(queue = {}, work: (batch: number[]) => unknown = () => {}, options = {}) {
  const jobs = fakeConsumer(queue);
  const calls: [number, number[]][] = [];
  const run = (batch: number[]) => (calls.push([jobs.now(), batch]), work(batch));
  await jobs.consume(run, { batch: { size: 3, wait: 100 }, ...options });
  return { ...jobs, calls };
}

it('starts a full batch at once, and any other when its first message has waited', async () => {
  const { send, advance, calls } = await batching();

  send(1, 2, 3, 4);
  await advance(99);
  send(5);
  await advance(51);
  send(6);
  await advance(1000);

  expect(calls).toEqual([
    [0, [1, 2, 3]],
    [100, [4, 5]],
    [250, [6]],
  ]);
});

it('goes on filling a batch that is due but cannot start yet', async () => {
  const { send, advance, calls } = await batching({ rateLimit: { max: 1, per: 1000 }, prefetch: 3 });

  for (const job of range(10)) {
    send(job);
    await advance(150);
  }
  await advance(10_000);

  expect(calls.map(([, batch]) => batch)).toEqual([[0], [1, 2, 3], [4, 5, 6], [7, 8, 9]]);
});

it('takes one slot for a whole batch', async () => {
  const { send, advance, calls, wait, status } = await batching({ concurrency: 2 }, () => wait(500));

  send(...range(9));
  await advance(1);
  expect(status()).toMatchObject({ running: 2, waiting: 3 });
  await advance(1000);

  expect(calls.map(([time]) => time)).toEqual([0, 0, 500]);
});

it('never puts two messages of one key into a batch', async () => {
  const { send, advance, calls } = await batching({}, undefined, { orderBy: (job: number) => job % 3 });

  send(0, 3, 1, 4, 2, 5, 6);
  await advance(1000);

  expect(calls.map(([, batch]) => batch)).toEqual([[0, 1, 2], [3, 4, 5], [6]]);
});

it("reports a batch's error, also when each of its messages then succeeds alone", async () => {
  const { send, advance, eventsOf } = await batching({}, (batch) => batch.length > 1 && fail());

  send(1, 2);
  await advance(1000);

  const event = { cause: 'The database is down', attempts: 0, delay: 0 };
  expect(eventsOf('message.retried')).toMatchObject([event, event]);
});

it('runs the messages of a batch that timed out alone, once that call has ended', async () => {
  const { consume, send, advance, wait, now, parked } = fakeConsumer({ timeout: 1000, retry: false });
  const calls: unknown[] = [];
  const run = async (batch: number[], contexts: RabbitContext[]) => {
    if (batch.includes(2)) await wait(1500);
    calls.push([now(), batch, contexts.map(({ signal }) => signal.aborted)]);
  };
  await consume(run, { batch: { size: 2, wait: 100 } });

  send(1, 2);
  await advance(10_000);

  expect(calls).toEqual([
    [1500, [1, 2], [true, true]],
    [1500, [1], [false]],
    [3000, [2], [true]],
  ]);
  expect(parked.map(({ content }) => String(content))).toEqual(['2']);
});

it('discards a partial batch from a channel that is lost', async () => {
  const { send, advance, calls, loseChannel } = await batching();
  send(1, 2);
  await advance(50);

  await loseChannel();
  await advance(1000);

  expect(calls.map(([, batch]) => batch)).toEqual([[1, 2]]);
});

it('gives back at shutdown the batches that wait for the rate limit, and does not wait with them', async () => {
  const { send, advance, calls, consumers, queue, clock } = await batching({
    rateLimit: { max: 1, per: '1m' },
  });
  send(...range(7));
  await advance();

  let stopped = false;
  void consumers.stop(new AbortController().signal).then(() => (stopped = true));
  await advance(100);

  expect([stopped, calls.length, queue.ready.length]).toEqual([true, 1, 4]);
  expect(clock.fireNext()).toBe(false);
});

it('flushes at shutdown a batch that has only to wait for a slot', async () => {
  const { send, advance, calls, consumers, queue, wait } = await batching({ concurrency: 1 }, () =>
    wait(500),
  );
  send(...range(4));
  await advance(10);

  void consumers.stop(new AbortController().signal);
  await advance(2000);

  expect(calls.map(([, batch]) => batch)).toEqual([[0, 1, 2], [3]]);
  expect(queue.ready).toEqual([]);
});
