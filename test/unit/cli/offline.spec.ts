import { describe, expect, it } from 'vitest';
import { buildAsyncApiDocument } from '../../../src/admin/asyncapi.js';
import { readDefinitionsFile } from '../../../src/cli/import/definitions-file.js';
import { findWarnings } from '../../../src/cli/check/topology-warnings.js';
import { Configuration } from '../../../src/config/configuration.js';
import { compilePlan } from '../../../src/topology/plan.js';
import { save } from '../config/load-helpers.js';

const planOf = (config: object) =>
  compilePlan(Configuration.load({ config }, { connectionOptional: true, env: {} }).settings, '');

describe('check', () => {
  it.each([
    ['topic', '#.a.#.b.#', 2],
    ['topic', '#.#.#', 2],
    ['topic', '#.a.#.*', 0],
    ['topic', '#.a#.#', 0],
    ['direct', '#.#.#', 0],
  ])('warns of a binding that RabbitMQ 4.3.5 refuses: %s %s', (type, routingKey, count) => {
    const bindings = [{ exchange: 'e', routingKey }];
    const { routing } = planOf({
      exchanges: { e: { type }, f: { bindings } },
      queues: { q: { bindings } },
    });

    expect(findWarnings(routing).filter(({ code }) => code === 'removed-feature')).toHaveLength(count);
  });
});

describe('import', () => {
  const queues = [
    { name: 'untyped', arguments: {} },
    { name: 'undefined', arguments: { 'x-queue-type': 'undefined' } },
    { name: 'stated', arguments: { 'x-queue-type': 'classic' } },
    { name: 'typed', type: 'classic' },
    { name: 'transient', durable: false },
    { name: 'fleeting', auto_delete: true },
  ];
  const inShop = queues.map((queue) => ({ ...queue, vhost: 'shop' }));
  const quorum = { default_queue_type: 'quorum' };
  const typesIn = (definitions: object) =>
    readDefinitionsFile(
      save(JSON.stringify(definitions), 'definitions.json'),
      undefined,
    ).inventory.queues.map((queue) => queue.arguments['x-queue-type']);

  it.each([
    ['a vhost', { vhosts: [{ name: 'shop', ...quorum }], queues: inShop }],
    ["a vhost's metadata", { vhosts: [{ name: 'shop', metadata: quorum }], queues: inShop }],
    ['the export of one vhost', { metadata: quorum, queues }],
  ])('gives a queue with no type the default of %s', (_, definitions) => {
    expect(typesIn(definitions)).toEqual(['quorum', 'quorum', 'classic', 'classic', 'classic', 'classic']);
  });

  it("does not take another vhost's default", () => {
    const vhosts = [
      { name: 'other', ...quorum },
      { name: 'shop', metadata: { default_queue_type: 'undefined' } },
    ];
    expect(new Set(typesIn({ vhosts, queues: inShop }))).toEqual(new Set(['classic']));
  });
});

describe('asyncapi', () => {
  it.each([
    [{ url: 'amqp://rabbit/shop' }, 'shop'],
    [{ url: 'amqp://rabbit' }, '/'],
    [{ host: 'rabbit', vhost: 'shop' }, 'shop'],
  ])('names the vhost of %j', (connection, vhost) => {
    const { channels } = buildAsyncApiDocument(
      planOf({ connection, exchanges: { e: {} }, queues: { q: {} } }),
      [],
      {},
    );

    expect(channels).toMatchObject({
      'exchange.e': { bindings: { amqp: { exchange: { vhost } } } },
      'queue.q': { bindings: { amqp: { queue: { vhost } } } },
    });
  });
});
