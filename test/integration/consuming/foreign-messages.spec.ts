import { Injectable } from '@nestjs/common';
import { type QueueConfig, RabbitAdmin, type RabbitContext, RpcHandler } from 'nestjs-warren';
import { expect, it } from 'vitest';
import { FOREIGN, peekForeign, sendForeign } from '../../support/foreign-message.js';
import { brokerUrl, unique } from '../../support/index.js';
import { fail, startJobs } from './jobs-app.js';

it.each<QueueConfig['type']>(['classic', 'quorum'])(
  'keeps each byte of the headers and properties through a requeue, retries, parking, listing and a replay: %s',
  async (type) => {
    const { app, consumers, eventsOf } = await startJobs({ type, retry: { delays: [0, '11ms'] } });
    const parked = app.get(RabbitAdmin).deadLetters('jobs');
    let runs = 0;
    const subscription = await consumers.subscribe('jobs', (_, ctx) =>
      runs++ === 0 ? ctx.requeue() : fail(),
    );

    await sendForeign(unique('jobs'));

    await expect.poll(() => eventsOf('message.parked')).toHaveLength(1);
    await subscription.unsubscribe();
    expect(runs).toBe(4);
    expect(await parked.list()).toHaveLength(1);
    expect(await peekForeign(unique('jobs.dlq'))).toEqual(FOREIGN);
    await expect.poll(() => parked.replay()).toBe(1);
    expect(await peekForeign(unique('jobs'))).toEqual(FOREIGN);
  },
);

it('gives a handler the values that amqplib would, and whole numbers exactly on request', async () => {
  const { consumers } = await startJobs();
  const seen: RabbitContext[] = [];
  await consumers.subscribe('jobs', (_, ctx) => seen.push(ctx));

  await sendForeign(unique('jobs'));

  await expect.poll(() => seen).toHaveLength(1);
  const [ctx] = seen;
  expect(ctx.headers).toMatchObject({ id: 2 ** 53, long: 12, double: 3, text: '\0\uFFFD\uFFFD\uFFFD' });
  expect(
    ['id', 'long', 'int', 'float', 'text', 'table', 'missing'].map((name) => ctx.bigIntHeader(name)),
  ).toEqual([2n ** 53n + 1n, 12n, 12n, ...Array(4).fill(undefined)]);
});

it('replies with the bytes of the correlation id', async () => {
  @Injectable()
  class Calls {
    @RpcHandler('jobs')
    answer() {
      return 'answer';
    }
  }
  await startJobs({}, { providers: [Calls], config: { queues: { replies: {} } } });

  await sendForeign(unique('jobs'), brokerUrl, { replyTo: unique('replies') });

  expect((await peekForeign(unique('replies'))).correlationId).toBe(FOREIGN.correlationId);
});
