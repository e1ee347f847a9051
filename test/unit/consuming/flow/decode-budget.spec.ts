import { gzipSync } from 'node:zlib';
import { getHeapStatistics } from 'node:v8';
import { RabbitClient, RabbitModule, RpcHandler } from 'nestjs-warren';
import { MemoryBroker } from 'nestjs-warren/testing';
import { describe, expect, it, onTestFinished } from 'vitest';
import { Codecs } from '../../../../src/message/codecs.js';
import {
  DecodeBudget,
  decodeBudget,
  type ReleaseMemory,
} from '../../../../src/message/decode-memory-budget.js';
import { boot } from '../../../support/memory-app.js';
import { byLetter, memoryJobs } from './memory-jobs.js';

const MiB = 1024 * 1024;

describe('the budget', () => {
  it('admits a single payload of any size, and the others in request order', async () => {
    const budget = new DecodeBudget(100 * MiB);
    const admitted: number[] = [];
    const take = async (size: number) => {
      const release = await budget.acquire(size * MiB, false);
      admitted.push(size);
      return release!;
    };
    const release = await take(500);
    const [first, second, third] = [take(40), take(30), take(2)];
    await take(1);

    release();
    release();
    const releaseFirst = await first;
    expect(admitted).toEqual([500, 1, 40]);
    releaseFirst();
    await Promise.all([second, third]);
    expect(admitted).toEqual([500, 1, 40, 30, 2]);
  });

  it('admits an RPC request when it is full, and drops an aborted waiter', async () => {
    const budget = new DecodeBudget(100 * MiB);
    await budget.acquire(40 * MiB, false);
    const stop = new AbortController();
    const [large, behind] = [budget.acquire(20 * MiB, false, stop.signal), budget.acquire(5 * MiB, false)];

    const release = budget.acquire(20 * MiB, true);
    expect(release).toBeTypeOf('function');
    (release as ReleaseMemory)();
    stop.abort();

    expect([await large, await behind]).toEqual([undefined, expect.any(Function)]);
  });
});

it('sizes a body by what it unpacks and parses to', () => {
  const sizeOf = (content: Buffer, contentEncoding?: string) =>
    new Codecs({}, 2 * MiB).decodedSize(
      { content, properties: { headers: {}, contentEncoding } },
      'application/json',
    );
  const objects = Buffer.from(`[${'{},'.repeat(MiB / 4)}{}]`);

  expect(sizeOf(objects)).toBeGreaterThan(20 * objects.length);
  expect(sizeOf(gzipSync(objects), 'GZIP, UTF-8')).toBe(sizeOf(objects));
  expect(sizeOf(Buffer.from(`"${'x'.repeat(MiB)}"`))).toBeLessThan(3 * MiB);
  expect([sizeOf(Buffer.from('[{}]')), sizeOf(objects, 'gzip')]).toEqual([0, 0]);
});

describe('while the memory for large payloads is taken', () => {
  const large = (job: string) => job.padEnd(MiB);

  async function takeAll() {
    const release = (await decodeBudget.acquire(getHeapStatistics().heap_size_limit, false))!;
    onTestFinished(release);
    return release;
  }

  it.each([
    ['lets small messages pass', {}, ['a2']],
    ['keeps the order', byLetter, []],
  ])('a large message waits outside its timeout, and %s', async (_, options, early) => {
    const { consumers, rabbit, advance, parked } = await memoryJobs({ timeout: '1s', retry: false });
    const handled: string[] = [];
    await consumers.subscribe('jobs', (job: string) => handled.push(job.trim()), options);
    const release = await takeAll();

    for (const job of [large('a1'), 'a2']) await rabbit.send('jobs', job);
    await advance('1m');
    expect(handled).toEqual(early);
    await consumers.pause('jobs');
    await Promise.all([consumers.resume('jobs'), advance('1s')]);
    release();
    await advance('1s');

    expect([handled, parked()]).toEqual([early.length > 0 ? ['a2', 'a1'] : ['a1', 'a2'], []]);
  });

  it('a large reply waits, under the deadline of its call', async () => {
    class Reports {
      @RpcHandler('jobs')
      make() {
        return large('report');
      }
    }
    const transport = new MemoryBroker();
    const { app } = await boot({
      imports: [RabbitModule.forRoot({ transport, config: { queues: { jobs: {} } } })],
      providers: [Reports],
    });
    const ask = (timeout: number) => app.get(RabbitClient).request('', 'jobs', 1, { timeout });
    const release = await takeAll();

    const [hasty, patient] = [ask(1000).catch((error: unknown) => error), ask(5000)];
    await transport.advance('2s');
    release();

    expect(await hasty).toMatchObject({
      code: 'RPC_TIMEOUT',
      message: expect.stringContaining('larger heap'),
    });
    expect(await patient).toBe(large('report'));
    await transport.idle();
  });
});
