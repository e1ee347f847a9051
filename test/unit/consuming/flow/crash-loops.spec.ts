import { MemoryBroker } from 'nestjs-warren/testing';
import { expect, it } from 'vitest';
import type { QueueConfig } from '../../../../src/index.js';
import { byLetter, memoryJobs, never } from './memory-jobs.js';

/** Starts a new app each time the message `b1` crashes one with its messages unsettled. */
async function restartLoop(queue: QueueConfig, options: object, lives: number) {
  const broker = new MemoryBroker({ patience: 1 });
  const handled: string[] = [];
  for (let life = 1; ; life++) {
    const app = await memoryJobs(queue, { config: { shutdown: { timeout: 1 } } }, broker);
    if (life === 1) await app.send('a1', 'b1', 'b2', 'c1');
    let isDead = false;
    const handler = async (job: string) => {
      isDead ||= job === 'b1';
      await broker.sleep(10);
      return isDead ? never() : handled.push(job);
    };
    await app.consumers.subscribe('jobs', handler, options);
    await app.advance('5s');
    if (!isDead || life === lives) return { ...app, handled };
    await app.close();
  }
}

it.each<[string, QueueConfig, object]>([
  ['an order key', {}, byLetter],
  ['a single active consumer', { singleActiveConsumer: true }, {}],
])('parks only the message that kills the process, on a quorum queue with %s', async (_, queue, options) => {
  const { handled, eventsOf } = await restartLoop({ type: 'quorum', ...queue }, options, 15);

  expect(eventsOf('message.parked')).toMatchObject([{ messageId: 'id-b1', reason: 'crashed' }]);
  expect(handled.toSorted()).toEqual(['a1', 'b2', 'c1']);
});

it('says that it cannot count the crashes of a classic queue with an order key', async () => {
  const { warnings } = await restartLoop({}, byLetter, 2);

  expect(warnings()).toEqual([expect.stringMatching(/"id-a1" was left unacknowledged .*type: quorum/)]);
});

it("runs other crash suspects while one waits for an overdue handler's order key", async () => {
  const broker = new MemoryBroker({ patience: 1 });
  const queue: QueueConfig = { type: 'quorum', timeout: 200, retry: false };
  for (let life = 1; life <= 3; life++) {
    const app = await memoryJobs(queue, { config: { shutdown: { timeout: 1 } } }, broker);
    await app.consumers.subscribe('jobs', never, byLetter);
    await app.send(...(life === 1 ? ['a1', 'a2', 'b1', 'b2'] : []));
    await app.close();
  }
  const { consumers, advance } = await memoryJobs(queue, {}, broker);
  const started: string[] = [];

  await consumers.subscribe<string>('jobs', (job) => started.push(job) === 1 && never(), byLetter);
  await advance('5s');

  expect(started).toEqual(['a1', 'b1', 'b2']);
});
