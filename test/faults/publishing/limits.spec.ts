import { deflateSync, gzipSync } from 'node:zlib';
import { describe, expect, it } from 'vitest';
import { observe, startProxy, unique } from '../../support/index.js';
import { runProgram } from '../programs/run.js';
import { failureOf, watchApp } from '../../support/watch-app.js';

const KiB = 1024;
const MiB = 1024 * KiB;

/** The memory that docs/limits.md allows per pending message, in addition to its body and headers. */
const BOOKKEEPING = 3 * KiB;

/** Runs a program with a heap limit, and returns what it prints. */
async function runCapped(...[program, config]: Parameters<typeof runProgram>) {
  const flags = ['--max-old-space-size=128', '--expose-gc'];
  const { code, output } = await runProgram(program, config, flags).ended;
  expect({ code, output }).toMatchObject({ code: 0 });
  return JSON.parse(output);
}

describe('a message that exceeds a limit', () => {
  it('is refused when published and parked when consumed, using little memory', async () => {
    const config = { queues: { jobs: { prefetch: 1 } } };
    const { consumers } = await watchApp(config);
    await (await consumers.subscribe('jobs', () => {})).unsubscribe();
    const broker = await observe();
    const zeros = Buffer.alloc(16 * MiB + 1);
    // A gzip file can concatenate several members. Each of these is within the limit, but their sum is not.
    const fourGiB = Buffer.concat(Array(512).fill(gzipSync(zeros.subarray(0, 8 * MiB))));
    const bombs = { gzip: fourGiB, 'gzip, gzip': gzipSync(fourGiB), deflate: deflateSync(zeros) };
    for (const [contentEncoding, body] of Object.entries(bombs))
      await broker.send(unique('jobs'), body, { contentEncoding });
    await broker.send(unique('jobs'), 'last');

    const { refusals, handled, grownBy } = await runCapped(['oversize'], config);

    const refusal = (cause: string) => expect.stringMatching(`^INVALID_MESSAGE .*${cause}`);
    expect(refusals).toEqual({
      body: refusal('16777217 bytes, more than limits.messageBytes'),
      json: refusal('16777218 bytes, more than limits.messageBytes'),
      header: refusal('headers are larger than 57344 bytes'),
      trillions: refusal('headers are larger than 57344 bytes'),
      cycle: refusal('nested more than 32 deep'),
      key: refusal('at most 255 bytes'),
    });
    expect(handled).toEqual(['last']);
    const parked = await broker.takeMany(unique('jobs.dlq'), 3);
    expect(parked.map(({ content, headers }) => [content.length, headers['x-exception-message']])).toEqual(
      Object.values(bombs).map(({ length }) => [
        length,
        expect.stringContaining('unpacks to more than limits.messageBytes'),
      ]),
    );
    expect(grownBy).toBeLessThan(256 * MiB);
  });
});

describe('a message at the limits', () => {
  it('is handled, retried and parked whole', async () => {
    const { rabbit, consumers } = await watchApp({
      publish: { timeout: '2m' },
      queues: { jobs: { retry: { delays: [20] } } },
    });
    await consumers.subscribe('jobs', () => Promise.reject(new Error('界'.repeat(10_000))));
    const body = Buffer.alloc(16 * MiB, 7);
    const ofSize = (bytes: number) => ({ headers: { large: 'x'.repeat(bytes) } });
    const largest = 56 * KiB - 15;
    expect((await failureOf(rabbit.send('jobs', body, ofSize(largest + 1)))).code).toBe('INVALID_MESSAGE');

    await rabbit.send('jobs', body, ofSize(largest));

    const { content, headers } = await (await observe()).take(unique('jobs.dlq'), 150_000);
    expect([content.equals(body), headers.large?.length, headers['x-warren-attempts']]).toEqual([
      true,
      largest,
      2,
    ]);
  });
});

describe('publishes while the broker is down', () => {
  it.each([
    { count: 1_000_000, size: 256, bound: 'maxPendingBytes', value: 4 * MiB, fit: 16_384 },
    { count: 20_000, size: 8 * KiB, bound: 'maxPending', value: 10_000, fit: 10_000 },
  ])(
    'stay within publish.$bound, $count of them',
    async ({ count, size, bound, value, fit }) => {
      const dead = await startProxy();
      dead.refuse();

      // With its quotes, each payload has exactly that size.
      const { held, refusal, grownBy } = await runCapped(['flood', String(count), String(size - 2)], {
        connection: { url: dead.url, waitForBroker: false },
        publish: { timeout: '1h', [bound]: value },
        shutdown: { timeout: 1 },
        queues: { jobs: {} },
      });

      expect(held).toBe(fit);
      expect(refusal).toContain(`reached publish.${bound} (${value}), and there is no connection`);
      expect(grownBy).toBeGreaterThan(fit * size);
      expect(grownBy).toBeLessThan(fit * (size + BOOKKEEPING));
    },
    400_000,
  );
});
