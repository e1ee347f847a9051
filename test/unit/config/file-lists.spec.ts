import { describe, expect, it } from 'vitest';
import { Configuration } from '../../../src/config/configuration.js';
import { linesOf, save } from './load-helpers.js';

/** Saves the texts as 0.yaml, 1.yaml and so on, and loads them in that order. */
function loadAll(texts: string[], config?: object) {
  const file = texts.map((text, index) => save(text, `${index}.yaml`));
  return Configuration.load({ file, config }, { env: {}, connectionOptional: true }).settings;
}

const BASE = `
defaults: { type: quorum }
exchanges: { shop: {} }
queues:
  orders:
    prefetch: 5
    messageTtl: 1m
    bindings: [{ exchange: shop, routingKey: old }]
`;

describe('a list of files', () => {
  it('is merged in order, before config', () => {
    const { queues } = loadAll(
      [
        BASE,
        'queues: { orders: { prefetch: 6, maxLength: 1, bindings: [{ exchange: shop, routingKey: new }] } }',
        'queues: { orders: { prefetch: 7, maxLength: 2 }, mail: {} }',
      ],
      { queues: { orders: { maxLength: 3 } } },
    );

    expect(queues).toMatchObject([
      {
        key: 'orders',
        consume: { prefetch: 7 },
        maxLength: 3,
        messageTtl: 60_000,
        bindings: [{ routingKey: 'new' }],
      },
      { key: 'mail', type: 'quorum' },
    ]);
  });

  it.each(['', '# nothing yet\n', 'queues:\n', 'defaults:\nqueues:\n  orders:\n', '\uFEFF---\r\n'])(
    'is not changed by the override %j',
    (override) => expect(loadAll([BASE, override])).toEqual(loadAll([BASE])),
  );

  it('removes a setting that the override sets to null', () => {
    expect(loadAll([BASE, 'queues: { orders: { messageTtl: null } }']).queues[0]!.messageTtl).toBeUndefined();
  });

  it('needs no variable of a value that is overridden', () => {
    const settings = loadAll(['prefix: ${UNSET}', 'prefix: shop']);
    expect(settings.prefix).toBe('shop');
  });

  it("does not send the first file's password to the address of the second", () => {
    const { connection } = loadAll([
      'connection: { host: one.invalid, username: shop, password: s3cret }',
      'connection: { host: two.invalid }',
    ]);
    expect(connection.nodes).toEqual(loadAll(['connection: { host: two.invalid }']).connection.nodes);
  });

  it('names the file of each problem', () => {
    expect(
      linesOf(() => loadAll(['queues: { a: { prefech: 1 } }', 'queues: { a: { ack: 7 } }'])).sort(),
    ).toEqual([
      expect.stringMatching(/^0\.yaml:1:16 .*"prefetch"/),
      expect.stringMatching(/^1\.yaml:1:21 +queues\.a\.ack/),
    ]);
  });

  it.each([
    [[], 'file: this is not a path'],
    [['rabbit.yaml', undefined], 'file[1]: this is not a path'],
    [[['rabbit.yaml']], 'file[0]: this is not a path'],
    [[save(BASE, 'base.yaml'), 'missing.yaml'], 'missing.yaml does not exist'],
  ])('refuses %j', (file, problem) => {
    expect(linesOf(() => Configuration.load({ file: file as string[] }))).toEqual([
      expect.stringContaining(problem),
    ]);
  });
});

describe('a list of Spring files', () => {
  const SPRING = 'spring.rabbitmq: { host: one.invalid, username: shop, password: first }';

  it.each([
    ['spring.rabbitmq.password: second', { host: 'one.invalid', username: 'shop', password: 'second' }],
    ['spring.rabbitmq.host: two.invalid', { host: 'two.invalid', username: 'shop', password: 'first' }],
    ['spring.application.name: shop', { host: 'one.invalid', username: 'shop', password: 'first' }],
  ])('is merged property by property, as in Spring: %s', (override, connection) => {
    expect(loadAll([SPRING, override]).connection).toEqual(loadAll([''], { connection }).connection);
  });

  it("may be followed by this module's format, whose typos are reported", () => {
    expect(loadAll([SPRING, BASE]).queues).toEqual(loadAll([BASE]).queues);
    expect(linesOf(() => loadAll([SPRING, 'queus: {}']))).toEqual([expect.stringContaining('"queues"')]);
  });

  it('may not follow it, because Spring has a default host', () => {
    expect(linesOf(() => loadAll(['connection: { host: one.invalid }', 'spring.rabbitmq.port: 1']))).toEqual([
      expect.stringMatching(/^1\.yaml:1:1 .*list it first/),
    ]);
  });
});
