import fc from 'fast-check';
import type { RabbitConfig } from 'nestjs-warren';
import { expect, it } from 'vitest';
import { matchesTopic, wordsOf } from '../../../src/topology/topic-pattern.js';
import { observe, startApp, unique } from '../../support/index.js';

/** Gives a function that publishes to `source`, and resolves to the keys of the queues that got the message. */
async function startRouter(config: RabbitConfig) {
  const { rabbit } = await startApp({ config });
  const broker = await observe();
  return async (routingKey: string, headers?: Record<string, unknown>) => {
    await rabbit.publish('source', routingKey, 1, { headers, mandatory: false });
    const reached: string[] = [];
    for (const key of Object.keys(config.queues ?? {})) if (await broker.get(unique(key))) reached.push(key);
    return reached;
  };
}

it('binds a list of keys to a direct exchange, where wildcards are plain text', async () => {
  const route = await startRouter({
    exchanges: { source: { type: 'direct' } },
    queues: { q: { bindings: [{ exchange: 'source', routingKey: ['a', '#', ''] }] } },
  });

  for (const key of ['a', '#', '']) expect(await route(key)).toEqual(['q']);
  expect(await route('b')).toEqual([]);
});

it('matches headers by type and value, those that start with x- included', async () => {
  const headers = { 'x-tenant': 'a', version: 2 };
  const route = await startRouter({
    exchanges: { source: { type: 'headers' } },
    queues: {
      all: { bindings: [{ exchange: 'source', headers }] },
      any: { bindings: [{ exchange: 'source', headers, match: 'any' }] },
    },
  });

  expect(await route('', headers)).toEqual(['all', 'any']);
  expect(await route('', { 'x-tenant': 'a' })).toEqual(['any']);
  expect(await route('', { 'x-tenant': 'b', version: 2 })).toEqual(['any']);
  expect(await route('', { version: '2' })).toEqual([]);
});

it('follows exchanges that are listed in any order, through a cycle and to an alternate exchange', async () => {
  const route = await startRouter({
    exchanges: {
      inner: {
        type: 'direct',
        internal: true,
        alternateExchange: 'rest',
        bindings: [{ exchange: 'source', routingKey: 'order.*' }],
      },
      source: { bindings: [{ exchange: 'inner', routingKey: 'order.paid' }] },
      rest: { type: 'fanout' },
    },
    queues: {
      paid: { bindings: [{ exchange: 'inner', routingKey: 'order.paid' }] },
      strays: { bindings: [{ exchange: 'rest' }] },
    },
  });

  expect(await route('order.paid')).toEqual(['paid']);
  expect(await route('order.lost')).toEqual(['strays']);
  expect(await route('invoice.sent')).toEqual([]);
});

it('matches a key to a pattern exactly as the broker does', async () => {
  const dotted = (...words: string[]) =>
    fc.array(fc.constantFrom(...words), { maxLength: 5 }).map((chosen) => chosen.join('.'));
  const sample = (texts: fc.Arbitrary<string>, numRuns: number) => fc.sample(texts, { seed: 4, numRuns });
  const patterns = [
    ...new Set(['', '#', '*', '#.#', ...sample(dotted('a', 'b', '*', '#', '#', '', 'a#'), 60)]),
  ];
  const keys = [...new Set(['', '.', ...sample(dotted('a', 'a', 'b', '', 'a#', '*', '#'), 120)])];
  const broker = await observe();
  const channel = await broker.channel();
  await channel.assertExchange(unique('source'), 'topic', { durable: false });
  const routed = new Map(patterns.map((pattern) => [pattern, [] as string[]]));
  for (const [pattern, got] of routed) {
    const { queue } = await channel.assertQueue('', { exclusive: true, durable: false });
    await channel.bindQueue(queue, unique('source'), pattern);
    await channel.bindQueue(queue, unique('source'), 'the.end');
    await channel.consume(queue, (message) => got.push(message!.fields.routingKey), { noAck: true });
  }

  await Promise.all([...keys, 'the.end'].map((key) => broker.publish(unique('source'), key, 1)));
  await expect.poll(() => [...routed.values()].every((got) => got.at(-1) === 'the.end')).toBe(true);

  for (const [pattern, got] of routed) {
    const matched = keys.filter((key) => matchesTopic(wordsOf(pattern), wordsOf(key)));
    expect({ pattern, keys: matched }).toEqual({ pattern, keys: got.slice(0, -1) });
  }
});
