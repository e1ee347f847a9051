import { expect, onTestFinished } from 'vitest';
import { deferred } from '../../../../src/util/async.js';
import { startBroker } from '../../../../tools/broker/launcher.js';
import { failureOf, upTo } from '../../../support/failure.js';
import { observe, startProxy, unique } from '../../../support/index.js';
import { payloadsIn, recipesOf } from './run-recipe.js';

const recipe = recipesOf('queues');

recipe('One producer and one consumer', 'the message is handled and acked', async (greetings) => {
  const { service, printed, close } = await greetings.start();

  await service.greet('Ada');

  await expect.poll(() => printed).toEqual(['Hello, Ada']);
  await close();
  expect(await payloadsIn('greetings')).toEqual([]);
});

recipe('Work queue', 'the instances get the jobs in turn', async (thumbnails) => {
  const jobs: number[][] = [[], []];
  const { rabbit } = await thumbnails.start({ resize: (job) => jobs[0].push(job) });
  await thumbnails.start({ resize: (job) => jobs[1].push(job) });

  for (const job of upTo(6)) await rabbit.send('thumbnails', job);

  await expect
    .poll(() => jobs)
    .toEqual([
      [0, 2, 4],
      [1, 3, 5],
    ]);
});

recipe('Fair dispatch', 'a busy instance gets nothing more', async (videos) => {
  const slow = deferred();
  const [busy, idle]: string[][] = [[], []];
  const { rabbit } = await videos.start({ transcode: (video) => (busy.push(video), slow.promise) });
  await rabbit.send('videos', 'feature film');
  await expect.poll(() => busy).toEqual(['feature film']);
  await videos.start({ transcode: (video) => idle.push(video) });

  for (const clip of ['a', 'b', 'c', 'd']) await rabbit.send('videos', clip);

  await expect.poll(() => idle).toEqual(['a', 'b', 'c', 'd']);
  slow.resolve();
});

recipe('Redelivery when a worker dies', 'another instance gets it, under the same id', async (charges) => {
  const proxy = await startProxy();
  const stuck = deferred();
  const calls: unknown[] = [];
  const first = await charges.start({ charge: (...args) => (calls.push(args), stuck.promise) }, proxy.url);
  const { messageId } = await first.rabbit.send('charges', { cents: 250 });
  await expect.poll(() => calls).toHaveLength(1);
  const second = await charges.start({ charge: (...args) => calls.push(args) });

  proxy.refuse();
  proxy.cut();

  await expect
    .poll(() => calls)
    .toEqual([
      [250, messageId],
      [250, messageId],
    ]);
  expect([first.printed, second.printed]).toEqual([[], ['This charge may have been started before']]);
  stuck.resolve();
});

recipe(
  'Durable and transient',
  'only a persistent message in a durable queue survives a crash of the broker',
  async (reports) => {
    const node = await startBroker();
    onTestFinished(() => node.stop());
    const { service, close } = await reports.start({}, node.url);
    await service.report();
    await close();
    // RabbitMQ 3.10 can lose a queue that was created just before a crash.
    await node.ctl('eval', 'catch mnesia:sync_log(), ok.');

    await node.restart();

    const broker = await observe(node.url);
    expect((await broker.take(unique('invoices'))).json).toEqual({ id: 7 });
    expect(await broker.count(unique('positions'))).toBe(0);
    expect(await broker.queueExists(unique('progress'))).toBe(false);
  },
  300_000,
);

recipe('Exclusive queue', 'it serves one app, and goes with it', async (operator) => {
  const { printed, close } = await operator.start();
  const broker = await observe();
  await broker.send(unique('console'), 'status');
  await expect.poll(() => printed).toEqual(['status']);

  expect(await failureOf(operator.start())).toMatchObject({ code: 'TOPOLOGY_MISMATCH' });
  await close();

  await expect.poll(() => broker.queueExists(unique('console'))).toBe(false);
});

recipe('Auto-delete queue', 'it goes with its last consumer', async (scores) => {
  const [first, second] = [await scores.start(), await scores.start()];
  const broker = await observe();

  await first.close();
  await second.rabbit.send('live-scores', '1:0');
  await expect.poll(() => second.printed).toEqual(['1:0']);
  await second.close();

  await expect.poll(() => broker.queueExists(unique('live-scores'))).toBe(false);
  expect(await broker.queueExists(unique('live-scores.dlq'))).toBe(true);
});
