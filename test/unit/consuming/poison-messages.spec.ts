import { expect, it } from 'vitest';
import type { RabbitContext } from '../../../src/index.js';
import { gaps } from '../../support/values.js';
import { fakeConsumer } from './fake-consumer.js';

/** A message as it is redelivered after its consumer crashed. */
function returned(job: string, returns?: number) {
  const headers = returns ? { 'x-warren-queue': 'jobs', 'x-warren-returns': returns } : {};
  return { content: Buffer.from(JSON.stringify(job)), properties: { headers }, redelivered: true };
}

it('counts a redelivered message before it runs, and spends no attempt on that', async () => {
  const { consume, queue, advance } = fakeConsumer();
  const contexts: RabbitContext[] = [];
  queue.add(returned('job'));

  await consume((_, ctx) => contexts.push(ctx));
  await advance(1000);

  expect(contexts).toMatchObject([{ attempt: 1, redelivered: true, headers: { 'x-warren-returns': 1 } }]);
});

it.each([0, 1])(
  'runs no copy of a message with %i returns until every original is acked',
  async (returns) => {
    const { consume, queue, broker, advance, wait } = fakeConsumer();
    const seen: string[] = [];
    let confirmsAfter = 0;
    broker.publish = (prepared) => (broker.route(prepared), wait((confirmsAfter += 500)));
    queue.onSettled = ({ properties }) => {
      if ((properties.headers['x-warren-returns'] ?? 0) === returns) seen.push('original acked');
    };
    for (const job of ['a', 'b']) queue.add(returned(job, returns));

    await consume(() => seen.push('copy runs'));
    await advance(5000);

    expect(seen).toEqual(['original acked', 'original acked', 'copy runs', 'copy runs']);
  },
);

it('runs crash suspects one at a time, the likely culprit last', async () => {
  const { consume, queue, advance, wait, now } = fakeConsumer();
  const starts = new Map<string, number>();
  for (const job of ['culprit', 'b', 'c']) queue.add(returned(job, 1));

  await consume((job) => (starts.set(job, now()), wait(300)));
  await advance(5000);

  expect([...starts.keys()]).toEqual(['b', 'c', 'culprit']);
  expect(Math.min(...gaps([...starts.values()]))).toBeGreaterThan(300);
});

it('parks a message at its fifth unacknowledged redelivery, without running it', async () => {
  const { consume, queue, advance, parked } = fakeConsumer();
  const handled: string[] = [];
  queue.add(returned('fourth', 3));
  queue.add(returned('fifth', 4));

  await consume((job) => handled.push(job));
  await advance(5000);

  expect(handled).toEqual(['fourth']);
  expect(parked).toMatchObject([{ properties: { headers: { 'x-warren-reason': 'crashed' } } }]);
});

it('runs a message whose count cannot be written', async () => {
  const { consume, queue, broker, advance } = fakeConsumer();
  const handled: string[] = [];
  broker.publish = () => Promise.reject(new Error('The queue is full'));
  queue.add(returned('job', 1));

  await consume((job) => handled.push(job));
  await advance(5000);

  expect([handled, queue.unacked]).toEqual([['job'], 0]);
});

it('does not count what comes back after its own channel was lost', async () => {
  const { consume, send, advance, loseChannel } = fakeConsumer({ ack: 'manual' });
  const counts: unknown[] = [];
  await consume((_, ctx) => counts.push(ctx.headers['x-warren-returns']));
  send('job');

  for (let losses = 0; losses < 6; losses++) {
    await advance(2000);
    await loseChannel();
  }

  expect(counts).toEqual(Array(6).fill(undefined));
});

it('neither counts nor holds back a message that the broker has already forgotten', async () => {
  const { consume, queue, advance } = fakeConsumer({ ack: 'none' });
  const handled: unknown[] = [];
  queue.add(returned('first'));
  queue.add(returned('fifth', 4));

  await consume((job, { headers }) => handled.push([job, headers['x-warren-returns']]));
  await advance();

  expect(handled).toEqual([
    ['first', undefined],
    ['fifth', 4],
  ]);
});
