import fc from 'fast-check';
import { expect, it } from 'vitest';
import { PermanentError, type QueueConfig, type RabbitContext } from '../../../src/index.js';
import { fail, range, sorted } from '../../support/values.js';
import type { Stored } from './fake-queue.js';
import { fakeConsumer } from './fake-consumer.js';

const JOBS = 6;
const SETTLEMENTS = ['ack', 'retry', 'requeue', 'reject', 'park'] as const;
const optional = <T>(value: fc.Arbitrary<T>) => fc.option(value, { nil: undefined, freq: 2 });
const upTo = (max: number) => fc.integer({ min: 1, max });

const scenarios = fc.record({
  queue: fc.record<QueueConfig>({
    ack: fc.constantFrom('auto', 'manual'),
    prefetch: fc.integer({ min: 3, max: JOBS }),
    concurrency: upTo(3),
    timeout: fc.constant(200),
    retry: fc.constantFrom<QueueConfig['retry']>(false, { delays: [0, 100] }),
    deadLetter: optional(fc.constant({ exchange: 'amq.fanout' })),
    rateLimit: optional(fc.record({ max: upTo(4), per: fc.constant(100) })),
    breaker: optional(fc.record({ failures: upTo(3), within: fc.constant(500), pause: upTo(300) })),
  }),
  keys: optional(upTo(3)),
  batch: optional(fc.record({ size: upTo(3), wait: upTo(50) })),
  /** What each call of the handler does: settle, take so long, end in some way, and settle again later. */
  calls: fc.array(
    fc.record({
      steps: fc.array(fc.oneof(fc.constantFrom(...SETTLEMENTS), upTo(250)), { maxLength: 3 }),
      end: fc.constantFrom('return', 'throw', 'throw permanent'),
      later: optional(fc.tuple(upTo(250), fc.constantFrom(...SETTLEMENTS))),
    }),
    { maxLength: 15, size: 'max' },
  ),
  copies: fc.array(fc.constantFrom('confirmed', 'slow', 'refused', 'unconfirmed'), { maxLength: 8 }),
  faults: fc.array(fc.tuple(fc.nat(200), fc.constantFrom('lose channel', 'pause', 'resume')), {
    maxLength: 6,
  }),
});

type Scenario = typeof scenarios extends fc.Arbitrary<infer Value> ? Value : never;

const jobOf = ({ content }: Pick<Stored, 'content'>) => Number(String(content));

async function play({ queue: config, keys, batch, calls, copies, faults }: Scenario) {
  const { queue, broker, parked, consumers, clock, wait, advance, ...jobs } = fakeConsumer(config);
  const breaches: string[] = [];
  /** By delivery: how the latest attempt first settled it, and whether the broker has confirmed a copy. */
  const verdicts = new Map<Buffer, { first?: string }>();
  const copied = new Set<Buffer>();
  const finished = new Set<number>();
  const running = new Set<number[]>();
  const [nextCall, nextCopy] = [calls.values(), copies.values()];

  broker.publish = async (prepared) => {
    const fate = nextCopy.next().value ?? 'confirmed';
    if (fate !== 'refused') broker.route(prepared);
    if (fate !== 'confirmed') await wait(150);
    if (fate === 'refused' || fate === 'unconfirmed') throw new Error(fate);
    copied.add(prepared.message.content);
  };

  queue.onSettled = (message, how) => {
    const verdict = verdicts.get(message.content)?.first;
    if (how === verdict && how !== 'requeue') finished.add(jobOf(message));
    else if (how !== verdict && !(how === 'ack' && copied.has(message.content)))
      breaches.push(`${how} of job ${jobOf(message)}, whose handler said ${verdict}`);
  };

  async function handler(_: unknown, given: RabbitContext | RabbitContext[]) {
    const contexts = [given].flat();
    const { steps, end, later } = nextCall.next().value ?? { steps: ['ack'] as const, end: 'return' };
    const mine = contexts.map(({ content }) => verdicts.set(content, {}).get(content)!);
    const settle = (how: (typeof SETTLEMENTS)[number], index: number) => {
      mine[index % mine.length]!.first ??= how;
      contexts[index % mine.length]![how]();
    };
    const myKeys = keys ? contexts.map((ctx) => jobOf(ctx) % keys) : [];
    const busyKeys = [...running.add(myKeys)].flat();
    if (running.size > config.concurrency!) breaches.push(`${running.size} handlers at once`);
    if (new Set(busyKeys).size < busyKeys.length) breaches.push('two messages of one key at once');

    for (const [index, step] of steps.entries()) {
      if (typeof step === 'number') await wait(step);
      else settle(step, index);
    }
    if (later) clock.after(later[0], () => settle(later[1], 0));
    running.delete(myKeys);
    if (end !== 'return' || config.ack === 'auto')
      for (const verdict of mine) verdict.first ??= end === 'return' ? 'ack' : end;
    if (end === 'throw') fail();
    if (end === 'throw permanent') throw new PermanentError('No such order');
  }

  await jobs.consume(handler, { batch, orderBy: keys ? (job: number) => job % keys : undefined });
  jobs.send(...range(JOBS));
  for (const [time, fault] of [...faults, [0, 'resume'] as const]) {
    await advance(time);
    void (fault === 'lose channel' ? jobs.loseChannel() : consumers[fault]('jobs'));
  }
  await advance(120_000);

  expect(breaches).toEqual([]);
  expect(queue.unknownTags).toEqual([]);
  expect(sorted(new Set([...finished, ...parked.map(jobOf)]))).toEqual(range(JOBS));
  expect([queue.ready.length, queue.unacked]).toEqual([0, 0]);
  expect(jobs.status()).toMatchObject({ state: 'running', running: 0, waiting: 0 });
  expect(jobs.warnings().join()).not.toContain('internal error');
}

it('settles a delivery at most once and never drops it, whatever handlers, copies and channels do', async () => {
  await fc.assert(fc.asyncProperty(scenarios, play), {
    seed: 5,
    numRuns: Number(process.env.PROPERTY_RUNS ?? 500),
  });
});
