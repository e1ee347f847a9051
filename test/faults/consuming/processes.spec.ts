import type { RabbitConfig } from 'nestjs-warren';
import { describe, expect, it } from 'vitest';
import { observe, startProxy, unique } from '../../support/index.js';
import { runProgram } from '../programs/run.js';
import { watchApp } from '../../support/watch-app.js';

const queues = { jobs: { prefetch: 5, concurrency: 1 }, receipts: {} };

/** Declares everything that a worker will declare, because only this process's declarations are cleaned up. */
async function setUp(config: RabbitConfig) {
  const { rabbit, consumers } = await watchApp(config);
  await (await consumers.subscribe('jobs', () => {})).unsubscribe();
  return { rabbit, broker: await observe() };
}

const linesOf = (output: string) => output.trim().split('\n');

describe('a consumer process that dies', () => {
  it('leaves its running and prefetched messages to the next consumer', async () => {
    const { rabbit } = await setUp({ queues });
    for (const job of ['slow', 'second', 'third']) await rabbit.send('jobs', job);
    const worker = runProgram(['worker'], { queues });
    await worker.prints(/started slow/);

    worker.signal('SIGKILL');
    await worker.ended;

    const handled = await (await watchApp({ queues })).collect<string>('jobs');
    await expect.poll(() => handled.toSorted()).toEqual(['second', 'slow', 'third']);
  });

  it.each(['classic', 'quorum'] as const)(
    'parks a message of a %s queue that crashes it every time, and handles the other messages',
    async (type) => {
      const config = { queues: { jobs: { type, prefetch: 10 } } };
      const { rabbit, broker } = await setUp(config);
      // A message that may have caused a crash is delayed for a second, so this also declares that wait queue.
      await rabbit.send('jobs', 'before', { delay: '1s' });
      await expect.poll(() => broker.count(unique('jobs'))).toBe(1);
      for (const job of ['poison', 'after', 'last']) await rabbit.send('jobs', job);

      let output = '';
      let deaths = 0;
      for (let isParked = false; !isParked;) {
        expect(deaths).toBeLessThanOrEqual(6);
        const worker = runProgram(['worker'], config);
        let hasEnded = false;
        void worker.ended.then(() => (hasEnded = true));
        await expect
          .poll(async () => hasEnded || (isParked = (await broker.count(unique('jobs.dlq'))) > 0), {
            timeout: 60_000,
          })
          .toBe(true);
        if (isParked) worker.signalAlone('SIGTERM');
        else deaths++;
        output += (await worker.ended).output;
      }

      expect(deaths).toBeGreaterThan(1);
      expect(await broker.take(unique('jobs.dlq'))).toMatchObject({
        text: '"poison"',
        headers: { 'x-warren-reason': 'crashed' },
      });
      expect(linesOf(output)).toEqual(
        expect.arrayContaining(['finished before', 'finished after', 'finished last']),
      );
      expect([await broker.count(unique('jobs')), await broker.count(unique('jobs.dlq'))]).toEqual([0, 0]);
    },
  );
});

describe('SIGTERM while a handler runs', () => {
  it('stops consuming, finishes, flushes and acks before the database closes', async () => {
    const { rabbit, broker } = await setUp({ queues });
    for (const job of ['slow with receipt', 'not started']) await rabbit.send('jobs', job);
    const worker = runProgram(['worker'], { queues });
    await Promise.all([worker.prints(/started slow/), worker.prints(/ready/)]);

    worker.signalAlone('SIGTERM');
    await expect.poll(() => broker.consumers(unique('jobs'))).toBe(0);
    worker.signalAlone('SIGUSR2');

    expect(linesOf((await worker.ended).output).filter((line) => line !== 'ready')).toEqual([
      'started slow with receipt',
      'finished slow with receipt',
      'database closed',
    ]);
    expect(await broker.count(unique('receipts'))).toBe(1);
    expect((await broker.take(unique('jobs'))).json).toBe('not started');
    expect(await broker.count(unique('jobs'))).toBe(0);
  });

  it('requeues the message of a handler that outlasts shutdown.timeout', async () => {
    const config = { queues, shutdown: { timeout: 200 } };
    const { rabbit, broker } = await setUp(config);
    await rabbit.send('jobs', 'slow');
    const worker = runProgram(['worker'], config);
    await worker.prints(/started slow/);

    worker.signalAlone('SIGTERM');

    expect((await worker.ended).output).toContain('database closed');
    expect((await broker.take(unique('jobs'))).json).toBe('slow');
  });
});

describe('a process that has started and closed its app three times', () => {
  it.each(['up', 'down', 'silent'])('exits by itself when the broker is %s', async (state) => {
    const proxy = await startProxy();
    const config = { queues, shutdown: { timeout: state === 'up' ? '1m' : 200 } };
    await setUp(config);
    const worker = runProgram(['worker'], { ...config, connection: { url: proxy.url } });
    await worker.prints(/ready/);
    if (state === 'silent') proxy.swallow();
    if (state === 'down') for (const fault of [proxy.refuse, proxy.cut]) fault();

    worker.signalAlone('SIGINT');

    const { code, output } = await worker.ended;
    expect(code).toBe(0);
    expect(output).toMatch(/\nclosed\n$/);
    expect(/send: (NOT_SENT|UNCONFIRMED)/.test(output)).toBe(state !== 'up');
  });

  it('exits by itself after a failed start-up', async () => {
    const worker = runProgram(['worker'], { queues, connection: { password: 'wrong' } });

    expect(await worker.ended).toEqual({ code: 0, output: 'failed with ACCESS_REFUSED\n' });
  });
});
