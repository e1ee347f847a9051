import { expect, it } from 'vitest';
import { deferred } from '../../../src/util/async.js';
import { numbers, watchApp } from '../../support/watch-app.js';
import { observe, unique } from '../../support/index.js';

const FINISHED = 500;

it.each([false, true])(
  'keeps hundreds of single acks at a close, and the order of what goes back (singleActiveConsumer: %s)',
  async (singleActiveConsumer) => {
    const jobs = { type: 'quorum', prefetch: FINISHED + 3, singleActiveConsumer } as const;
    const { rabbit, consumers, close } = await watchApp({ queues: { jobs } });
    // Messages waiting behind the first stay unacked, so later acks cannot be combined with `multiple`.
    const waiting = ['second', 'third'];
    const later = ['fourth', 'fifth'];
    await Promise.all(
      ['first', ...waiting, ...numbers(FINISHED), ...later].map((job) => rabbit.send('jobs', job)),
    );
    const finish = deferred();
    let running = 0;
    await consumers.subscribe('jobs', () => (running++, finish.promise), {
      orderBy: (job: unknown) => (typeof job === 'number' ? job : 'words'),
    });
    await expect.poll(() => running).toBe(FINISHED + 1);

    await consumers.pause('jobs');
    finish.resolve();
    await close();

    const broker = await observe();
    const left: unknown[] = [];
    await (
      await broker.channel()
    ).consume(unique('jobs'), (message) => left.push(JSON.parse(String(message?.content))), { noAck: true });
    await expect.poll(() => left).toEqual([...waiting, ...later]);
  },
);
