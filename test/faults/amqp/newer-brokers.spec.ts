import type { Channel } from 'amqplib';
import { RabbitAdmin } from 'nestjs-warren';
import { expect, it, onTestFinished, vi } from 'vitest';
import { observe, unique } from '../../support/index.js';
import { watchApp } from '../../support/watch-app.js';

/** According to the release notes, RabbitMQ 4.3 refuses these, and 4.4 refuses nothing more. */
const REFUSED_ARGUMENTS = ['x-queue-mode', 'x-queue-version', 'x-queue-master-locator'];

it('asks for no transient shared queue, no global prefetch and no argument that RabbitMQ 4.3 refuses', async () => {
  const channels: Channel = Object.getPrototypeOf(Object.getPrototypeOf(await (await observe()).channel()));
  const [assertQueue, prefetch] = [vi.spyOn(channels, 'assertQueue'), vi.spyOn(channels, 'prefetch')];
  onTestFinished(() => void vi.restoreAllMocks());
  const queues = {
    classic: { retry: { delays: [1] } },
    quorum: { type: 'quorum' },
    stream: { type: 'stream' },
    broadcast: { perInstance: true },
    exclusive: { exclusive: true },
    fleeting: { autoDelete: true },
  } satisfies Parameters<typeof watchApp>[0]['queues'];
  const { app, rabbit, consumers, eventsOf } = await watchApp({ queues });

  for (const key of Object.keys(queues)) await consumers.subscribe(key, (_, ctx) => ctx.retry());
  await rabbit.send('classic', 1, { delay: 1, priority: 9 });
  await expect.poll(() => eventsOf('message.parked')).toHaveLength(1);
  expect(await app.get(RabbitAdmin).deadLetters('classic').list()).toHaveLength(1);

  expect(assertQueue.mock.calls.map(([name]) => name)).toEqual(
    expect.arrayContaining([unique('classic.dlq'), unique('delay.v1.wait.1.high'), unique('delay.v1.sink')]),
  );
  const refused = assertQueue.mock.calls.filter(
    ([, { durable, exclusive, arguments: args = {} } = {}]) =>
      (durable === false && !exclusive) || REFUSED_ARGUMENTS.some((name) => name in args),
  );
  expect(refused).toEqual([]);
  expect(prefetch).toHaveBeenCalled();
  expect(prefetch.mock.calls.filter(([, global]) => global)).toEqual([]);
});
