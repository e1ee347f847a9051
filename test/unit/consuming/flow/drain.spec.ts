import { expect, it } from 'vitest';
import type { QueueConfig } from '../../../../src/index.js';
import { fail } from '../../../support/values.js';
import { fakeConsumer } from '../fake-consumer.js';
import { memoryJobs } from './memory-jobs.js';

it('leaves the handlers of an autoDelete queue alone, if it is resumed before drain() has ended', async () => {
  const { consumers, broker, send, advance, warnings } = await memoryJobs(
    { autoDelete: true, prefetch: 1 },
    { config: { shutdown: { timeout: '1s' } } },
  );
  const handled: string[] = [];
  await consumers.subscribe<string>('jobs', async (job, { signal }) => {
    await broker.sleep('2s');
    if (!signal.aborted) handled.push(job);
  });
  await send('first', 'second');

  await Promise.all([consumers.drain(), consumers.resume('jobs'), advance('10s')]);

  expect([handled, warnings()]).toEqual([['first', 'second'], []]);
});

it.each<[string, QueueConfig]>([
  ['retry', { retry: { delays: ['1m'] } }],
  ['parking', { retry: false }],
])('reports a message without acks as dropped, if its copy for %s is still refused', async (_, queue) => {
  const { broker, consume, consumers, send, advance, eventsOf } = fakeConsumer({ ack: 'none', ...queue });
  broker.publish = () => Promise.reject(new Error('No copy is accepted'));
  await consume(fail);
  send('failing');
  await advance(5000);
  expect(eventsOf('message.dropped')).toEqual([]);

  await Promise.all([consumers.drain(), advance(1000)]);

  expect(eventsOf('message.dropped')).toMatchObject([{ reason: 'copy-refused', attempts: 1 }]);
});
