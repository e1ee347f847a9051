import { defineMessage, PermanentError, type RabbitContext } from 'nestjs-warren';
import { MemoryBroker } from 'nestjs-warren/testing';
import { describe, expect, it } from 'vitest';
import { partitionHeaders, partitionOf } from '../../../src/message/partition-key.js';
import { manualSection } from '../../support/manual.js';
import { codeOf, payloads } from '../../support/memory-app.js';
import { expectOneProblem, queuesOf } from '../config/load-helpers.js';
import { memoryJobs, never } from './flow/memory-jobs.js';

/** One key for each of four partitions. */
const KEYS = ['d', 'f', 'a', 'e'];

/** A job such as `a2` is the second of key `a`. */
async function partitionedJobs(...[queue, ...rest]: Parameters<typeof memoryJobs>) {
  const app = await memoryJobs({ partitions: 4, ...queue }, ...rest);
  const send = async (...jobs: string[]) => {
    for (const job of jobs) await app.rabbit.send('jobs', job, { partitionKey: job[0], messageId: job });
    await app.advance(0);
  };
  return { ...app, send };
}

describe('the partition key', () => {
  it("hashes as the manual's test vectors say", () => {
    const rows = manualSection('partitions.md', 'The hash and its headers').match(/^\|.*`0x.*$/gm)!;
    expect(rows).toHaveLength(6);
    for (const row of rows) {
      const [, key, , , low, high, of8, of32] = row.split('|').map((cell) => cell.trim().replaceAll('`', ''));
      const headers = partitionHeaders(key);
      expect(Object.values(headers)).toEqual([key, low, high]);
      expect([partitionOf(headers, 8), partitionOf(headers, 32)]).toEqual([Number(of8), Number(of32)]);
    }
  });

  it('is refused if it is empty, too long or of another type, also from a contract', async () => {
    const { rabbit, broker } = await partitionedJobs();
    for (const partitionKey of ['', 'é'.repeat(128), NaN, null, {}] as never[])
      expect(await codeOf(rabbit.send('jobs', 1, { partitionKey }))).toBe('INVALID_MESSAGE');
    const job = defineMessage({
      exchange: '',
      routingKey: 'jobs',
      partitionKey: ({ id }: { id: bigint }) => id,
    });
    await expect(rabbit.publish(job, {} as never)).rejects.toThrow('partitionKey must be');
    expect(() => defineMessage({ ...job, partitionKey: 'id' as never })).toThrow('must be a function');

    await rabbit.publish(job, {} as never, { partitionKey: 42n });
    expect(broker.published({ queue: 'jobs' })).toMatchObject([{ headers: partitionHeaders('42') }]);
    expect(broker.messages('jobs')).toMatchObject([{ exchange: '', routingKey: 'jobs' }]);
  });
});

describe('the configuration', () => {
  it.each([
    ['partitions: 6', 'is not a power of two'],
    ['partitions: 128', 'from 1 to 64'],
    ['partitions: 2, type: classic', 'a classic queue does not support partitions'],
    ['partitions: 2, perInstance: true', 'does not support perInstance'],
    ['partitions: 2, ack: none', 'cannot keep order with ack: none'],
    ['partitions: 2, expires: 1h', 'would expire one by one'],
    ['partitions: 2, singleActiveConsumer: false', 'each partition has a single active consumer'],
    [`partitions: 2, name: ${'n'.repeat(151)}`, 'too long for partitions'],
    ['partitions: 2 }, other: { parkIn: jobs', 'a parking queue cannot have partitions'],
  ])('refuses %s', (settings, text) => expectOneProblem(`queues: { jobs: { ${settings} } }`, text));

  it('makes a quorum queue, whatever the defaults say', () => {
    const { jobs } = queuesOf(
      `defaults: { type: classic, ack: none, expires: 1h }\nqueues: { jobs: { partitions: '8' } }`,
    );
    expect(jobs).toMatchObject({
      type: 'quorum',
      partitions: 8,
      singleActiveConsumer: true,
      consume: { ack: 'auto' },
    });
    expect(jobs).not.toHaveProperty('expires');
  });
});

describe('all partitions together', () => {
  it('are reached by these keys', () => {
    expect(new Set(KEYS.map((key) => partitionOf(partitionHeaders(key), 4))).size).toBe(4);
  });

  it('have one rate limit', async () => {
    const { consumers, send, advance } = await partitionedJobs({ rateLimit: { max: 1, per: '1s' } });
    const handled: unknown[] = [];
    await consumers.subscribe('jobs', (job) => handled.push(job));
    await send(...KEYS);
    await advance('1500ms');

    expect(handled).toHaveLength(2);
  });

  it('have one breaker', async () => {
    const breaker = { failures: 2, within: '1m', pause: '1m' } as const;
    const { consumers, send, status } = await partitionedJobs({ breaker, concurrency: 1 });
    let calls = 0;
    await consumers.subscribe('jobs', () => Promise.reject(new Error(`call ${++calls}`)));
    for (const key of KEYS) await send(key);

    expect({ calls, ...status() }).toMatchObject({ calls: 2, breaker: 'open', waiting: 4 });
  });

  it('fill one batch, which holds one message of each key and starts at shutdown', async () => {
    const { consumers, send, close, broker } = await partitionedJobs();
    const batches: string[][] = [];
    await consumers.subscribe('jobs', (jobs) => batches.push(jobs as string[]), {
      batch: { size: 10, wait: '1m' },
    });
    await send(...KEYS, `${KEYS[0]}2`);
    await close();

    expect(batches).toEqual([KEYS]);
    expect(payloads(broker.messages('jobs'))).toEqual([`${KEYS[0]}2`]);
  });

  it('park only the message that kills the process', async () => {
    const broker = new MemoryBroker({ patience: 1 });
    const poison = `${KEYS[2]}1`;
    const jobs = KEYS.flatMap((key) => [`${key}1`, `${key}2`]);
    const handled = new Set<string>();
    for (let life = 1, isDead = true; isDead && life <= 15; life++) {
      const app = await partitionedJobs({}, { config: { shutdown: { timeout: 1 } } }, broker);
      if (life === 1) await app.send(...jobs);
      isDead = false;
      await app.consumers.subscribe<string>('jobs', async (job) => {
        isDead ||= job === poison;
        await broker.sleep(10);
        return isDead ? never() : handled.add(job);
      });
      await app.advance('5s');
      await app.close();
    }

    expect(payloads(broker.messages('jobs.dlq'))).toEqual([poison]);
    expect(handled).toEqual(new Set(jobs.filter((job) => job !== poison)));
  });

  it('park the message that kills the process, while an earlier partition has new messages at each crash', async () => {
    const broker = new MemoryBroker({ patience: 1 });
    const [first, , , last] = KEYS.toSorted(
      (a, b) => partitionOf(partitionHeaders(a), 4) - partitionOf(partitionHeaders(b), 4),
    );
    const poison = `${last}1`;
    for (let life = 1; life <= 12; life++) {
      const app = await partitionedJobs({}, { config: { shutdown: { timeout: 1 } } }, broker);
      if (life === 1) await app.send(poison, `${last}2`);
      let isDead = false;
      await app.consumers.subscribe<string>('jobs', async (job) => {
        if (job === poison) await broker.sleep(10).then(() => (isDead = true));
        return isDead ? never() : job;
      });
      await app.advance('1s');
      await app.send(`${first}${life}`);
      await app.close();
    }

    expect(payloads(broker.messages('jobs.dlq'))).toEqual([poison]);
    expect(broker.messages('jobs')).toEqual([]);
  });
});

describe('a partition whose prefetch is full of stuck messages', () => {
  it.each<[string, (ctx: RabbitContext) => unknown]>([
    ['ignores its timeout', never],
    ['keeps requeueing', (ctx) => ctx.requeue()],
    ['accept the copy', () => Promise.reject(new PermanentError('bad'))],
  ])('stalls the consumer while the others work: %s', async (reason, getStuck) => {
    const full = { type: 'classic', maxLength: 1, overflow: 'reject-publish' } as const;
    const config = { queues: { full }, shutdown: { timeout: 1 } };
    const app = await partitionedJobs(
      { prefetch: 3, concurrency: 3, timeout: 100, parkIn: 'full' },
      { config },
    );
    await app.rabbit.send('full', 0);
    await expect(app.rabbit.send('full', 1)).rejects.toMatchObject({ code: 'REFUSED' });
    let others = 0;
    await app.consumers.subscribe<string>('jobs', (job, ctx) => (job === 'a1' ? getStuck(ctx) : others++));
    const work = async (rounds: number) => {
      for (let round = 0; round < rounds; round++) await app.send(`d${round}`).then(() => app.advance(300));
    };

    await app.send('a1', 'a2');
    await work(100);
    expect(app.health()).toBe('up');
    await app.send('a3');
    await work(5);
    expect(others).toBe(105);
    expect(app.status()).toMatchObject({ state: 'stalled', reason: expect.stringContaining(reason) });
    expect(app.health()).toBe('down');
  });
});
