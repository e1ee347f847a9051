import { expect, it } from 'vitest';
import { fail } from '../../support/values.js';
import { fakeConsumer } from './fake-consumer.js';

it.each([
  ['with an order key', { orderBy: () => 'key' }],
  ['because its copy is refused', {}],
])('does not run a retry in place early %s, although timers fire early', async (_, options) => {
  const { clock, broker, consume, send, advance, now } = fakeConsumer({ retry: { delays: [200] } });
  // Node's timers count whole milliseconds, and so can fire up to one early.
  const after = clock.after.bind(clock);
  clock.after = (delay, callback) => after(delay > 1 ? delay - 1 : delay, callback);
  broker.publish = () => Promise.reject(new Error('blocked'));
  const runs: number[] = [];
  await consume(() => runs.push(now()) === 1 && fail(), options);

  send(7);
  await advance(1000);

  expect(runs).toEqual([0, 200]);
});
