import { describe, expect, it } from 'vitest';
import { expectOneProblem, load, queuesOf } from './load-helpers.js';

const EXCHANGES =
  'exchanges: { t: { name: real }, f: { type: fanout }, h: { type: headers }, other: { declare: false } }';
const yamlOf = (queue: string, defaults = ''): string =>
  `${EXCHANGES}\ndefaults: { ${defaults} }\nqueues: { q: { ${queue} } }`;
const queue = (own: string, defaults?: string) => queuesOf(yamlOf(own, defaults)).q;

describe('references', () => {
  it('are by key, and come out as names', () => {
    const { exchanges, queues } = load(`
      exchanges: { a: { name: A }, b: { alternateExchange: a, bindings: [{ exchange: a, routingKey: '#' }] } }
      queues:
        p: { name: P }
        q: { parkIn: p, deadLetter: { exchange: a } }
        r: { parkIn: elsewhere, deadLetter: { exchange: '', routingKey: p } }`);
    expect(exchanges[1]).toMatchObject({
      alternateExchange: 'A',
      bindings: [{ exchange: 'A', routingKey: '#' }],
    });
    expect(queues).toMatchObject([
      { parkIn: 'P.dlq' },
      { parkIn: 'P', deadLetter: { exchange: 'A' } },
      { parkIn: 'elsewhere', deadLetter: { exchange: '', routingKey: 'P' } },
    ]);
  });

  it('give one binding for each routing key', () => {
    const bindings = `bindings: [{ exchange: t, routingKey: [a, b] }, { exchange: f }, { exchange: amq.direct, routingKey: c },
      { exchange: h, headers: { n: 1, s: '1' } }, { exchange: other, headers: { x: true }, match: any }]`;
    expect(queue(bindings)?.bindings).toEqual([
      { exchange: 'real', routingKey: 'a' },
      { exchange: 'real', routingKey: 'b' },
      { exchange: 'f', routingKey: '' },
      { exchange: 'amq.direct', routingKey: 'c' },
      { exchange: 'h', routingKey: '', headers: { n: 1, s: '1' }, match: 'all' },
      { exchange: 'other', routingKey: '', headers: { x: true }, match: 'any' },
    ]);
  });
});

describe('a queue', () => {
  it.each([
    ['type: quorum, durable: false', 'does not support durable: false'],
    ...[
      'exclusive: true',
      'autoDelete: true',
      'perInstance: true',
      'maxPriority: 5',
      'maxAge: 1h',
      'offset: first',
      'overflow: reject-publish-dlx',
      'arguments: { x-queue-mode: lazy }',
    ].map((key) => [`type: quorum, ${key}`, 'a quorum queue does not support']),
    ...[
      'messageTtl: 0',
      'expires: 1s',
      'maxLength: 1',
      'overflow: drop-head',
      'singleActiveConsumer: true',
      'deadLetter: { exchange: t }',
      'deliveryLimit: 1',
      'ack: none',
    ].map((key) => [`type: stream, ${key}`, 'a stream queue does not support']),
    [
      'deadLetter: { exchange: t, strategy: at-least-once }',
      'a classic queue does not support at-least-once',
    ],
    [
      'type: quorum, overflow: drop-head, deadLetter: { exchange: t, strategy: at-least-once }',
      'ignores at-least-once',
    ],
    ['expires: 0', 'out of range'],
    ['maxPriority: 256', 'from 1 to 255'],
    ['timeout: 25d', 'out of range'],
    ['type: stream, maxAge: 500ms', 'not a valid age'],
    ['type: stream, offset: 2030-01-01T10:00:00', 'with its zone'],
    ['type: stream, offset: 2030-02-30', 'not an offset'],
    ['messageTtl: 1s, arguments: { x-message-ttl: 1000 }', 'messageTtl sets this argument too'],
    ['arguments: { x-queue-type: quorum }', 'use the type key'],
    ['type: quorum, arguments: { x-max-priority: 5 }', 'arguments.x-max-priority: a quorum queue'],
    ['arguments: { a: [.nan] }', 'cannot be sent'],
    ['bindings: [{ exchange: real, routingKey: a }]', 'did you mean "t"'],
    ['bindings: [{ exchange: t, headers: { a: 1 } }]', 'ignores headers'],
    ['bindings: [{ exchange: h, routingKey: a }]', 'bind with headers'],
    ['bindings: [{ exchange: t }]', 'needs a routing key'],
    ["bindings: [{ exchange: '' }]", 'cannot have bindings'],
    ...[
      'prefetch: 1',
      'concurrency: 1',
      'rateLimit: { max: 1, per: 1s }',
      'breaker: { failures: 1, within: 1s, pause: 1s }',
    ].map((key) => [`ack: none, ${key}`, 'with ack: none']),
    ['concurrency: 21', 'raise prefetch'],
    ['perInstance: true, durable: true', 'cannot be durable'],
    ['parkIn: q', 'this queue itself'],
    ['parkIn: "failed\\r"', 'contains a line break'],
    ['name: amq.q', 'reserved by the broker'],
    [`name: ${'é'.repeat(128)}`, 'longer than 255 bytes'],
    [`name: ${'a'.repeat(252)}`, 'shorten it to 251 bytes'],
    [`name: ${'a'.repeat(243)}, perInstance: true`, 'shorten it to 242 bytes'],
    ['retry: { delays: [1s], attempts: 2 }', 'one form of retry'],
    ['retry: { attempts: 1001 }', 'from 1 to 1000'],
    ['retry: { delays: [367d] }', 'out of range'],
    ['retry: { jitter: 2 }', 'from 0 to 1'],
    ['retry: true', 'or false'],
  ] as [string, string][])('refuses %s', (own, text) => {
    expectOneProblem(yamlOf(own), text);
  });

  it.each([
    ['queues: { a: { name: b }, b: }', 'same name'],
    ['exchanges: { amq.mine: }', 'reserved by the broker'],
    ['exchanges: { e: { type: topik } }', 'not an exchange type'],
    ['exchanges: { e: { alternateExchange: e } }', 'its own alternate'],
    ['queues: { a: { parkIn: s }, s: { type: stream } }', 'is a stream'],
    ['queues: { a: , a.dlq: { perInstance: true } }', 'is a perInstance queue'],
  ])('is refused in %s', (yaml, text) => {
    expectOneProblem(yaml, text);
  });

  it.each([
    ['false', [], 0],
    ['{}', [1000, 2000, 4000], 0],
    ['{ attempts: 1 }', [], 0],
    ['{ attempts: 5, initial: 1m, multiplier: 3, jitter: true }', [60_000, 180_000, 300_000, 300_000], 0.2],
    ['{ attempts: 2, initial: 1h }', [3_600_000], 0],
    ['{ attempts: 1000, initial: 0, multiplier: 1000 }', Array.from({ length: 999 }, () => 0), 0],
    ['{ delays: [0, 366d], jitter: 0.5 }', [0, 31_622_400_000], 0.5],
  ])('turns retry: %s into delays', (retry, delays, jitter) => {
    expect(queue(`retry: ${retry}`, 'retry: { delays: [9s], jitter: 1 }')?.consume.retry).toEqual({
      delays,
      jitter,
    });
  });

  it.each([
    ['7D', '7D'],
    ['7d', '7D'],
    ['1M', '1M'],
    ['1m', '1m'],
    ['1Y', '1Y'],
    ['1.5h', '5400s'],
    ['2000', '2s'],
  ])('sends maxAge %s as %s', (input, sent) => {
    expect(queue(`type: stream, maxAge: ${input}`)?.maxAge).toBe(sent);
  });

  it.each([
    ['FIRST', 'first'],
    ['0', 0],
    ['2030-01-31T09:00:00+01:00', new Date('2030-01-31T08:00:00Z')],
  ])('reads offset %s', (input, offset) => {
    expect(queue(`type: stream, offset: ${input}`)?.consume.offset).toEqual(offset);
  });

  it('treats a raw argument as its configuration key', () => {
    const q = queue(
      'arguments: { x-message-ttl: 5, x-dead-letter-exchange: foreign, x-own: 1 }',
      'messageTtl: 1s',
    );
    expect([q?.messageTtl, q?.deadLetter, q?.arguments]).toEqual([
      5,
      { exchange: 'foreign' },
      { 'x-own': 1 },
    ]);
  });
});

describe('defaults', () => {
  it('apply to a queue only if its type supports them', () => {
    const defaults =
      'messageTtl: 1s, maxPriority: 3, deliveryLimit: 4, maxAge: 1h, deadLetter: { exchange: t, strategy: at-least-once }, arguments: { x-queue-mode: lazy }';
    const inherited = (type: string) => {
      const {
        messageTtl,
        maxPriority,
        deliveryLimit,
        maxAge,
        deadLetter,
        arguments: rest,
      } = queue(`type: ${type}`, defaults)!;
      return { messageTtl, maxPriority, deliveryLimit, maxAge, deadLetter, ...rest };
    };
    expect(inherited('classic')).toEqual({
      messageTtl: 1000,
      maxPriority: 3,
      deadLetter: { exchange: 'real' },
      'x-queue-mode': 'lazy',
    });
    expect(inherited('quorum')).toEqual({
      messageTtl: 1000,
      deliveryLimit: 4,
      deadLetter: { exchange: 'real', strategy: 'at-least-once' },
    });
    expect(inherited('stream')).toEqual({ maxAge: '1h' });
  });

  it.each(['exclusive: true', 'autoDelete: true', 'maxPriority: 2', 'durable: false'])(
    'leave a queue with %s classic',
    (own) => {
      expect(queue(own, 'type: quorum')?.type).toBe('classic');
    },
  );

  it('do not change what perInstance means', () => {
    expect(
      queue('perInstance: true', 'type: quorum, durable: true, exclusive: false, declare: false'),
    ).toMatchObject({ type: 'classic', durable: false, exclusive: true, declare: true });
  });

  it('are overridden by the settings of the queue', () => {
    expect(queue('prefetch: 2', 'prefetch: 50, concurrency: 10')?.consume.concurrency).toBe(2);
    expect(queue('ack: none', 'rateLimit: { max: 1, per: 1s }')?.consume.rateLimit).toBeUndefined();
    expect(queue('prefetch: 2', 'ack: none')?.consume.ack).toBe('auto');
    expect(queue('prefetch: ', 'prefetch: 7')?.consume.prefetch).toBe(7);
  });

  it.each([
    ['{ exchange: f }', '{ exchange: f }', false],
    ['{ exchange: t, routingKey: dead.x }', "{ exchange: t, routingKey: '#.x' }", false],
    ['{ exchange: t, routingKey: dead.x }', "{ exchange: t, routingKey: 'order.#' }", true],
    ["{ exchange: '', routingKey: q }", '{ exchange: f }', false],
    ['{ exchange: t }', '{ exchange: f }', true],
  ])('give deadLetter %s to a queue bound by %s: %s', (deadLetter, binding, inherits) => {
    expect(queue(`bindings: [${binding}]`, `deadLetter: ${deadLetter}`)?.deadLetter !== undefined).toBe(
      inherits,
    );
  });

  it('give no deadLetter to a queue that gets the dead letters through another exchange', () => {
    const yaml = `{ defaults: { deadLetter: { exchange: a } }, queues: { q: { bindings: [{ exchange: b }] } },
      exchanges: { a: { type: fanout }, b: { type: fanout, bindings: [{ exchange: a }] } } }`;
    expect(queuesOf(yaml).q).not.toHaveProperty('deadLetter');
  });

  it('give a parking queue only consumer settings', () => {
    const { parked } = queuesOf(
      '{ defaults: { type: quorum, messageTtl: 1s, prefetch: 3, parkIn: parked }, queues: { a: { type: classic }, parked: } }',
    );
    expect(parked).toMatchObject({ type: 'classic', parkIn: 'parked.dlq', consume: { prefetch: 3 } });
    expect(parked).not.toHaveProperty('messageTtl');
  });

  it.each([
    ['a: { type: quorum }, a.dlq: ', 'quorum'],
    ['a: { type: stream }, a.dlq: ', 'quorum'],
    ['a: , b: { type: quorum, parkIn: a.dlq }, a.dlq: ', 'quorum'],
    ['a: { type: quorum }, a.dlq: { type: classic }', 'classic'],
    ['a: , a.dlq: { parkIn: a }', 'classic'],
  ])('give the parking queue of { %s } the type %s', (queues, type) => {
    expect(queuesOf(`queues: { ${queues} }`)['a.dlq']?.type).toBe(type);
  });
});
