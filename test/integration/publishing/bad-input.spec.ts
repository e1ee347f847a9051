import fc from 'fast-check';
import { expect, it } from 'vitest';
import { unique } from '../../support/index.js';
import { failureOf, upTo } from '../../support/failure.js';
import { startShop } from './orders-app.js';

const cycle: Record<string, unknown> = {};
cycle.self = cycle;

const badPayloads: [unknown, RegExp][] = [
  [cycle, /circular/],
  [{ total: 1n }, /BigInt/],
  [() => 1, /a function has no JSON form/],
  [Symbol('s'), /a symbol has no JSON form/],
  [new Map([['a', 1]]), /would lose the contents of \[object Map]/],
  [Promise.resolve({ id: 1 }), /\[object Promise]/],
  [new ArrayBuffer(8), /\[object ArrayBuffer]/],
  [{ toJSON: () => JSON.parse('{') }, /JSON/],
  [Buffer.alloc(1025), /1025 bytes, more than limits.messageBytes \(1024\)/],
];

const badOptions: [unknown, RegExp][] = [
  [{ contentType: 'text/plain' }, /must be a string or a Buffer/],
  [{ contentType: 'application/xml' }, /no codec for "application\/xml"/],
  [{ contentType: 'application/json; charset=utf-16' }, /sent as UTF-8/],
  [{ contentType: 5 }, /contentType must be a string/],
  [{ priority: 256 }, /priority must be a whole number from 0 to 255/],
  [{ priority: 1.5 }, /priority/],
  [{ expiration: -1 }, /expiration must be milliseconds/],
  [{ expiration: '4000d' }, /expiration must be a whole number/],
  [{ messageId: 7 }, /messageId must be a string/],
  [{ correlationId: 'é'.repeat(128) }, /at most 255 bytes/],
  [{ persistent: 'false' }, /persistent must be true or false/],
  [{ mandatory: 0 }, /mandatory must be true or false/],
  [{ timeout: 0 }, /at least 1 ms/],
  [{ timeout: Infinity }, /timeout must be milliseconds/],
  [{ signal: new AbortController() }, /signal must be an AbortSignal/],
  [{ headers: new Map() }, /plain object/],
  [{ headers: { n: NaN } }, /header "n" holds a value that AMQP cannot carry/],
  [{ headers: { n: 2n ** 63n } }, /header "n"/],
  [{ headers: cycle }, /nested more than 32 deep/],
  [{ headers: { ['k'.repeat(256)]: 1 } }, /name is longer than 255 bytes/],
  [{ headers: { big: 'x'.repeat(60_000) } }, /headers are larger than 57344 bytes/],
  [{ headers: { CC: 'other' } }, /must be a list of routing keys/],
  [{ delay: 'soon' }, /delay must be milliseconds/],
  [{ delay: NaN }, /delay must be/],
  [{ delay: '367d' }, /at most a year/],
  [{ delay: 5, deliverAt: new Date() }, /not both/],
  [{ delay: 5, expiration: 5 }, /cannot be combined with a delay/],
  [{ delay: 5, headers: { BCC: ['other'] } }, /reaches one queue only/],
  [{ deliverAt: new Date(NaN) }, /deliverAt must be a Date/],
  [{ deliverAt: '2030-01-01T10:00:00' }, /with a zone/],
  [{ deliverAt: true }, /deliverAt must be a Date/],
  [{ deliverAt: Math.floor(Date.now() / 1000) + 60 }, /looks like seconds/],
];

it('refuses what cannot be sent as INVALID_MESSAGE, naming the cause, and disturbs no other message', async () => {
  const { rabbit, received } = await startShop({ limits: { messageBytes: 1024 } });
  const cases: (readonly [() => Promise<unknown>, RegExp])[] = [
    ...badPayloads.map(([payload, cause]) => [() => rabbit.send('orders', payload), cause] as const),
    ...badOptions.map(
      ([options, cause]) => [() => rabbit.send('orders', {}, options as never), cause] as const,
    ),
    [() => rabbit.publish('events', 'k'.repeat(256), 1), /routing key must be a string of at most 255/],
    [() => rabbit.publish(undefined as never, 'key', 1), /exchange must be a string/],
    [() => rabbit.send(5 as never, 1), /queue must be a string/],
    [() => rabbit.publishBatch({} as never), /must be an array/],
  ];

  await Promise.all(
    cases.map(async ([call, cause], n) => {
      const [failure] = await Promise.all([failureOf(call()), rabbit.send('orders', n)]);
      expect(failure).toMatchObject({ code: 'INVALID_MESSAGE', message: expect.stringMatching(cause) });
    }),
  );

  expect(await received()).toEqual(upTo(cases.length));
});

it('delivers any JSON-like header unchanged, whatever its keys and numbers', async () => {
  const { rabbit, broker } = await startShop();
  const extremes = [2 ** 31, -(2 ** 31) - 1, 2 ** 53, 2 ** 63, -(2 ** 63), -(2 ** 64), 1e300, 2 ** 50 + 0.5];
  const values = [
    ...fc.sample(fc.jsonValue({ maxDepth: 3, stringUnit: 'grapheme' }), { seed: 1, numRuns: 100 }),
    ...extremes.flatMap((n) => [n, -n]),
    { '!': 'table', value: { '!': 'int8', value: 9999 } },
    { '!': 'timestamp', value: 5 },
    { constructor: 1, toString: 2 },
    'x'.repeat(57_000),
  ].map((value) => JSON.parse(JSON.stringify(value)));

  await Promise.all(values.map((value) => rabbit.send('orders', 1, { headers: { value } })));

  const messages = await broker.takeMany(unique('orders'), values.length);
  expect(messages.map(({ headers }) => headers.value)).toEqual(values);
});
