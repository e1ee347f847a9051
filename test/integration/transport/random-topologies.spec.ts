import fc from 'fast-check';
import { expect, it } from 'vitest';
import { type Declaration, durableQueue, type Target } from '../../../src/topology/declaration.js';
import type { Delivery } from '../../../src/transport/transport.js';
import { unique } from '../../support/index.js';
import { type Client, memoryTestBroker, never, payloadOf, rabbitTestBroker } from './both-brokers.js';

// Messages are published to the front exchanges, and the front queues dead-letter to the back. The back queues
// have no limits, so the order in which dead letters race to them changes nothing.
const FRONT = { exchanges: ['x0', 'x1', 'x2'], queues: ['q0', 'q1', 'q2'] };
const BACK = { exchanges: ['dx0', 'dx1'], queues: ['dq0', 'dq1'] };

const maybe = <T>(value: fc.Arbitrary<T>, freq = 2) => fc.option(value, { nil: undefined, freq });
const words = (...choices: string[]) =>
  fc.array(fc.constantFrom(...choices), { maxLength: 3 }).map((chosen) => chosen.join('.'));
const key = fc.oneof(fc.constantFrom('a', 'b'), words('a', 'b', ''));
const pattern = fc.oneof(fc.constantFrom('a', 'b'), words('a', 'b', '*', '#', '#', ''));
const headers = fc.dictionary(fc.constantFrom('h', 'i', 'x-j'), fc.constantFrom(1, '1', true, null), {
  maxKeys: 2,
  noNullPrototype: true,
});

const layer = ({ exchanges, queues }: typeof FRONT) =>
  fc.record({
    exchanges: fc.tuple(
      ...exchanges.map((name) =>
        fc.record({
          name: fc.constant(name),
          type: fc.constantFrom('direct', 'topic', 'topic', 'fanout', 'headers'),
          alternate: maybe(fc.constantFrom(...exchanges, 'missing')),
        }),
      ),
    ),
    bindings: fc.array(
      fc.record({
        source: fc.constantFrom(...exchanges),
        destination: fc.constantFrom(...queues, ...queues, ...exchanges),
        routingKey: pattern,
        headers,
        match: fc.constantFrom('all', 'any', 'all-with-x', 'any-with-x'),
      }),
      { minLength: 5, maxLength: 10 },
    ),
  });

const frontQueue = fc.record({
  deadLetterExchange: maybe(fc.constantFrom(...BACK.exchanges), 6),
  deadLetterKey: maybe(key),
  arguments: fc.oneof(
    { weight: 1, arbitrary: fc.constant({ 'x-message-ttl': 0 }) },
    {
      weight: 5,
      arbitrary: fc.record(
        {
          'x-max-priority': fc.integer({ min: 1, max: 3 }),
          'x-max-length': fc.integer({ min: 0, max: 4 }),
          'x-max-length-bytes': fc.integer({ min: 2, max: 8 }),
          'x-overflow': fc.constantFrom('drop-head', 'reject-publish', 'reject-publish-dlx'),
        },
        { requiredKeys: [] },
      ),
    },
  ),
});

const scenarios = fc.record({
  front: layer(FRONT),
  back: layer(BACK),
  queues: fc.tuple(...FRONT.queues.map(() => frontQueue)),
  messages: fc.array(
    fc.record({
      exchange: fc.constantFrom(...FRONT.exchanges),
      routingKey: key,
      headers,
      CC: maybe(fc.array(key, { minLength: 1, maxLength: 1 })),
      priority: maybe(fc.integer({ min: 0, max: 4 })),
      mandatory: fc.boolean(),
      rejected: fc.boolean(),
    }),
    { minLength: 12, maxLength: 20 },
  ),
});
type Scenario = typeof scenarios extends fc.Arbitrary<infer T> ? T : never;

function topologyOf({ front, back, queues }: Scenario, name: (label: string) => string): Declaration[] {
  const target = (label: string): Target => ({
    kind: label.includes('q') ? 'queue' : 'exchange',
    name: name(label),
  });
  return [
    ...[...front.exchanges, ...back.exchanges].map(({ name: label, type, alternate }) => ({
      kind: 'exchange' as const,
      name: name(label),
      type,
      durable: true,
      autoDelete: false,
      internal: false,
      arguments: alternate ? { 'alternate-exchange': name(alternate) } : {},
    })),
    ...queues.map(({ deadLetterExchange, deadLetterKey, arguments: args }, index) =>
      durableQueue(name(FRONT.queues[index]!), {
        'x-queue-type': 'classic',
        ...args,
        ...(deadLetterExchange && {
          'x-dead-letter-exchange': name(deadLetterExchange),
          'x-dead-letter-routing-key': deadLetterKey,
        }),
      }),
    ),
    ...BACK.queues.map((label) => durableQueue(name(label), { 'x-queue-type': 'classic' })),
    ...[...front.bindings, ...back.bindings].map(({ source, destination, routingKey, headers, match }) => ({
      kind: 'binding' as const,
      source: name(source),
      destination: target(destination),
      routingKey,
      arguments: { ...headers, 'x-match': match },
    })),
  ];
}

function summaryOf(delivery: Delivery) {
  const { exchange, routingKey, properties } = delivery;
  const { 'x-first-death-queue': from, 'x-first-death-reason': reason } = properties.headers;
  return JSON.stringify({ id: payloadOf(delivery), exchange, routingKey, from, reason });
}

/** A real broker moves dead letters in its own time, so it is told from `expected` how many to wait for. */
async function play(client: Client, scenario: Scenario, run: number, expected?: Record<string, string[]>) {
  const name = (label: string) => unique(`${run}.${label}`);
  await client.runtime.transport.declare(topologyOf(scenario, name), never);

  const result: Record<string, string[]> = { outcomes: [] };
  for (const [
    id,
    { exchange, routingKey, headers, CC, priority, mandatory },
  ] of scenario.messages.entries()) {
    const options = { headers: { ...headers, CC }, priority, mandatory, persistent: false };
    result.outcomes!.push(await client.publish(name(exchange), routingKey, id, options));
  }
  const settle = (each: Delivery) =>
    scenario.messages[payloadOf(each)]!.rejected ? each.reject() : each.ack();
  for (const label of [...FRONT.queues, ...BACK.queues]) {
    const count = expected?.[label]!.length ?? (await client.counts(name(label))).messages;
    const summaries = (await client.take(name(label), count, settle)).map(summaryOf);
    result[label] = BACK.queues.includes(label) ? summaries.toSorted() : summaries;
  }
  return result;
}

it(
  'sends random messages through random topologies to the same places on both brokers',
  { timeout: 240_000 },
  async () => {
    const [rabbit, memory] = [
      await (await rabbitTestBroker()).connect({}),
      await (await memoryTestBroker()).connect({}),
    ];
    const seen: string[] = [];
    let run = 0;

    await fc.assert(
      fc.asyncProperty(scenarios, async (scenario) => {
        const expected = await play(memory, scenario, ++run);
        expect(await play(rabbit, scenario, run, expected)).toEqual(expected);
        seen.push(...Object.values(expected).flat());
      }),
      { seed: Number(process.env.SEED ?? 1), numRuns: Number(process.env.RUNS ?? 30), endOnFailure: true },
    );

    // The comparison means little unless the scenarios reach every kind of end.
    for (const end of ['confirmed', 'UNROUTABLE', 'REFUSED', '"rejected"', '"expired"', '"maxlen"'])
      expect(seen.filter((each) => each.includes(end)).length, end).toBeGreaterThanOrEqual(3);
  },
);
