import { Ctx, Payload } from '@nestjs/microservices';
import { type RabbitContext, Subscribe } from 'nestjs-warren';
import { expect, it } from 'vitest';
import { z } from 'zod';
import { fail, range, sorted, startJobs, startJobsBehindProxy } from '../jobs-app.js';
import { unique } from '../../../support/index.js';

const whenFull = (size: number) => ({ batch: { size, wait: '10m' } }) as const;

it('gives a method arrays of payloads and contexts, and flushes the rest at shutdown', async () => {
  const calls: unknown[] = [];
  class Ledger {
    @Subscribe('jobs', whenFull(3))
    store(@Ctx() contexts: RabbitContext[], @Payload() jobs: number[]) {
      calls.push([jobs, contexts.map(({ content }) => String(content)).join()]);
    }
  }
  const { send, status, expectLeft } = await startJobs({}, { providers: [Ledger] });

  await send(...range(5));
  await expect.poll(() => [calls.length, status()?.waiting]).toEqual([1, 2]);

  await expectLeft({});
  expect(calls).toEqual([
    [[0, 1, 2], '0,1,2'],
    [[3, 4], '3,4'],
  ]);
});

it('runs the messages of a failed batch alone, so that only the bad one uses attempts', async () => {
  const { consumers, send, takeParked, expectLeft } = await startJobs({ retry: false });
  const calls: number[][] = [];
  await consumers.subscribe<number>(
    'jobs',
    (jobs) => (calls.push(jobs), jobs.includes(1) && fail()),
    whenFull(3),
  );

  await send(0, 1, 2);

  expect(await takeParked()).toMatchObject({ json: 1, headers: { 'x-warren-attempts': 1 } });
  await expectLeft({});
  expect(calls).toEqual([[0, 1, 2], [0], [1], [2]]);
});

it('leaves out of a batch what cannot be decoded or fails the schema', async () => {
  const { consumers, send, broker, expectLeft } = await startJobs();
  const calls: number[][] = [];
  await consumers.subscribe('jobs', (jobs) => calls.push(jobs), { ...whenFull(4), schema: z.number() });

  await send(1, 'two');
  await broker.send(unique('jobs'), Buffer.from('{'));
  await send(4);

  await expect.poll(() => calls).toEqual([[1, 4]]);
  await expectLeft({ parked: 2 });
});

it('settles each message by its own context, and acks the others', async () => {
  const { consumers, send, takeParked, expectLeft } = await startJobs();
  const calls: string[][] = [];
  await consumers.subscribe<string>(
    'jobs',
    (jobs, contexts) => {
      if (calls.push(jobs) > 1) return;
      contexts[0]!.park('unwanted');
      contexts[1]!.retry(0);
      contexts[2]!.requeue();
    },
    whenFull(4),
  );

  await send('parked', 'retried', 'requeued', 'done', 'fifth', 'sixth');

  expect((await takeParked()).json).toBe('parked');
  await expect.poll(() => calls[1]?.toSorted()).toEqual(['fifth', 'requeued', 'retried', 'sixth']);
  await expectLeft({});
  expect(calls).toHaveLength(2);
});

it('collects a new batch after a reconnect, with no message twice', async () => {
  const { consumers, send, status, reconnect, expectLeft } = await startJobsBehindProxy();
  const calls: number[][] = [];
  await consumers.subscribe<number>('jobs', (jobs) => calls.push(sorted(jobs)), whenFull(3));
  await send(0, 1);
  await expect.poll(() => status()?.waiting).toBe(2);

  await reconnect();
  await send(2);

  await expect.poll(() => calls).toEqual([[0, 1, 2]]);
  await expectLeft({});
});

it("batches a stream's keys, each in order", async () => {
  const { consumers, send } = await startJobs({ type: 'stream' });
  const calls: string[][] = [];
  const options = { ...whenFull(2), orderBy: (job: string) => job[0] };
  await consumers.subscribe('jobs', (jobs) => calls.push(jobs.toSorted()), options);

  await send('a1', 'a2', 'b1', 'b2');

  await expect
    .poll(() => calls)
    .toEqual([
      ['a1', 'b1'],
      ['a2', 'b2'],
    ]);
});
