import assert from 'node:assert';
import { randomBytes, randomUUID } from 'node:crypto';
import { connect } from 'amqplib';
import type { Broker } from '../tools/broker/launcher.js';
import { inFreshProcess } from './fresh-process.js';
import { payloadsOf, scaled } from './load.js';
import { startWarren } from './start-warren.js';
import { rounded, table } from './stats.js';

interface TriageRun {
  readonly url: string;
  readonly queue: string;
  readonly type: 'classic' | 'quorum';
  readonly count: number;
}

interface TriageFigures {
  readonly firstMs: number;
  readonly allMs: number;
  /** The peak of the resident set size, less its size before the read. */
  readonly grownBytes: number;
}

const ERRORS = [
  (n: number): string => `connect ECONNREFUSED 10.0.0.${n % 250}:5432`,
  (): string => `Order ${randomUUID()} not found`,
  (n: number): string => `The payload does not fit the schema at items.${n % 9}.price`,
];
const STACK = '\n    at OrderHandlers.place (/app/dist/orders/order.handlers.js:41:19)'.repeat(6);
const LARGE_BYTES = 16_000_000;

export async function measureGroups({ url, queue, type, count }: TriageRun): Promise<TriageFigures> {
  const { admin } = await startWarren(url, { queues: { [queue]: { type } } });
  assert(gc, 'Run with --expose-gc');
  gc();
  const before = process.memoryUsage.rss();
  const startedAt = performance.now();
  let firstMs: number | undefined;
  const { groups, read, complete } = await admin.deadLetters(queue).groups(
    {},
    {
      onPartial(partial): void {
        if (partial.groups.length === ERRORS.length) firstMs ??= performance.now() - startedAt;
      },
    },
  );
  const allMs = performance.now() - startedAt;
  assert(firstMs !== undefined && complete && read === count && groups.length === ERRORS.length);
  assert.equal((await admin.inspect(`${queue}.dlq`)).messages, count);
  return { firstMs, allMs, grownBytes: process.resourceUsage().maxRSS * 1024 - before };
}

/** Fills the parking queue with messages that have the headers of parked ones. */
async function park({ url, queue, type, count }: TriageRun, bodyOf: (n: number) => Buffer): Promise<void> {
  const connection = await connect(url);
  const channel = await connection.createConfirmChannel();
  const limit = type === 'quorum' && { 'x-delivery-limit': 2 ** 31 - 1 };
  await channel.assertQueue(`${queue}.dlq`, { arguments: { 'x-queue-type': type, ...limit } });
  for (let n = 0; n < count; n++) {
    const error = ERRORS[n % ERRORS.length]!(n);
    const headers = {
      'x-warren-queue': queue,
      'x-warren-reason': 'exhausted',
      'x-warren-failed-at': new Date().toISOString(),
      'x-exception-message': error,
      'x-exception-stacktrace': error + STACK,
    };
    channel.sendToQueue(`${queue}.dlq`, bodyOf(n), { messageId: randomUUID(), persistent: true, headers });
    if (n % 2000 === 1999) await channel.waitForConfirms();
  }
  await channel.waitForConfirms();
  await connection.close();
}

export async function reportTriage({ url }: Pick<Broker, 'url'>, scale: number): Promise<string> {
  const payload = payloadsOf(250);
  const large = randomBytes(LARGE_BYTES);
  const loads = [
    {
      name: '250 B of JSON',
      count: scaled(100_000, scale),
      bodyOf: (n: number) => Buffer.from(JSON.stringify(payload(n))),
    },
    { name: '16 MB, binary', count: Math.max(scaled(12, scale), ERRORS.length), bodyOf: () => large },
  ];
  const rows: string[][] = [];
  for (const { name, count, bodyOf } of loads) {
    for (const type of ['classic', 'quorum'] as const) {
      const run = { url, queue: randomUUID(), type, count };
      await park(run, bodyOf);
      const { firstMs, allMs, grownBytes } = await inFreshProcess(import.meta.url, measureGroups, run);
      rows.push([type, name, ...[count, firstMs, allMs, grownBytes / 1e6].map(rounded)]);
      const connection = await connect(url);
      const channel = await connection.createChannel();
      for (const queue of [run.queue, `${run.queue}.dlq`]) await channel.deleteQueue(queue);
      await connection.close();
    }
  }
  const head = ['Parking queue', 'Body', 'Messages', 'First groups, ms', 'All read, ms', 'Memory growth, MB'];
  return `### Parked messages\n\n${table([head, ...rows])}`;
}
