import { rmSync } from 'node:fs';
import { relative, resolve } from 'node:path';
import { runInNewContext } from 'node:vm';
import { describe, expect, it } from 'vitest';
import { Configuration } from '../../../src/config/configuration.js';
import {
  expectOneProblem,
  fixture,
  folder,
  linesOf,
  load,
  problemsOf,
  queuesOf,
  save,
} from './load-helpers.js';

const connection = { host: 'broker.test' };

describe('a configuration', () => {
  it('has the documented defaults', () => {
    expect(
      Configuration.load({ config: { connection, exchanges: { e: {} }, queues: { q: {} } } }).settings,
    ).toStrictEqual({
      connection: {
        nodes: [
          {
            secure: false,
            host: 'broker.test',
            port: 5672,
            vhost: '/',
            username: 'guest',
            password: 'guest',
          },
        ],
        heartbeat: 15_000,
        connectTimeout: 30_000,
        waitForBroker: true,
      },
      declare: true,
      prefix: 'warren',
      publish: { timeout: 10_000, maxPending: 100_000, maxPendingBytes: 268_435_456 },
      rpc: { timeout: 10_000 },
      shutdown: { timeout: 25_000 },
      schedules: [],
      delays: { precision: 1 },
      limits: { messageBytes: 16_777_216 },
      exchanges: [
        {
          key: 'e',
          name: 'e',
          declare: true,
          type: 'topic',
          durable: true,
          autoDelete: false,
          internal: false,
          bindings: [],
          arguments: {},
        },
      ],
      queues: [
        {
          key: 'q',
          name: 'q',
          declare: true,
          type: 'classic',
          durable: true,
          exclusive: false,
          autoDelete: false,
          perInstance: false,
          bindings: [],
          arguments: {},
          parkIn: 'q.dlq',
          consume: {
            prefetch: 20,
            concurrency: 20,
            ack: 'auto',
            retry: { delays: [1000, 5000, 30_000], jitter: 0 },
            timeout: 900_000,
            stackTrace: true,
            contentType: 'application/json',
            offset: 'next',
          },
        },
      ],
    });
  });

  it('reads the coupon flow', () => {
    const queues = queuesOf(fixture('rabbit.yaml'), { env: { COUPON_TTL: '2s' } });
    expect(queues['coupon.release.delay.queue']).toMatchObject({
      type: 'quorum',
      messageTtl: 2000,
      deadLetter: {
        exchange: 'coupon.event.exchange',
        routingKey: 'coupon.release.routing.key',
        strategy: 'at-least-once',
      },
    });
    expect(queues['coupon.release.queue']?.consume.retry.delays).toEqual([1000, 10_000, 60_000]);
  });

  it('takes each top-level setting', () => {
    const yaml = `{ declare: false, prefix: shop, publish: { timeout: 1s, maxPending: 5, maxPendingBytes: 2 KiB },
      rpc: { timeout: 2s }, shutdown: { timeout: 0 }, limits: { messageBytes: 1MiB }, queues: { a: , b: { declare: true } } }`;
    expect(load(yaml)).toMatchObject({
      declare: false,
      prefix: 'shop',
      publish: { timeout: 1000, maxPending: 5, maxPendingBytes: 2048 },
      rpc: { timeout: 2000 },
      shutdown: { timeout: 0 },
      limits: { messageBytes: 1_048_576 },
      queues: [{ declare: false }, { declare: true }],
    });
  });

  it('is frozen, and neither freezes nor follows the object it came from', () => {
    const nested = { a: 1 };
    const { settings } = Configuration.load({
      config: { connection, queues: { q: { arguments: { nested } } } },
    });
    nested.a = 2;
    expect(settings.queues[0]?.arguments).toEqual({ nested: { a: 1 } });
    expect(Object.isFrozen(settings.queues[0]?.consume.retry.delays)).toBe(true);
  });

  it('accepts objects from another VM context', () => {
    const config = runInNewContext('({ queues: { s: { type: "stream", offset: new Date(5000) } } })');
    expect(queuesOf('', { config }).s?.consume.offset).toEqual(new Date(5000));
  });

  it('finds a file from the working directory, and names where it looked', () => {
    const file = relative(process.cwd(), save('prefix: found'));
    expect(Configuration.load({ file, config: { connection } }).settings.prefix).toBe('found');
    expect(linesOf(() => Configuration.load({ file: 'absent.yaml' }))).toEqual([
      expect.stringContaining(`${resolve('absent.yaml')} does not exist`),
    ]);
    expect(linesOf(() => Configuration.load({ file: folder }))[0]).toContain('is not a regular file');
  });
});

describe('the error', () => {
  it('lists problems of every kind together, in order, each with its position', () => {
    const yaml = [
      'connection:',
      '  url: ${RABBIT_URL}',
      'exchanges:',
      '  events:',
      'queues:',
      '  orders:',
      '    prefech: 5',
      '    messageTtl: 15x',
      '    deliveryLimit: 3',
      '    bindings:',
      '      - { exchange: [], routingKey: a }',
      '      - { exchange: evnets, routingKey: a }',
      '  orders:',
    ].join('\n');
    expect(problemsOf(yaml)).toEqual([
      'rabbit.yaml:2:8  connection.url: the variable RABBIT_URL is not set; set it, or give a default as in ${RABBIT_URL:-default}',
      'rabbit.yaml:7:5  queues.orders.prefech: unknown key; did you mean "prefetch"?',
      expect.stringContaining('rabbit.yaml:8:17  queues.orders.messageTtl: "15x" is not a duration; write'),
      'rabbit.yaml:9:20  queues.orders.deliveryLimit: a classic queue does not support deliveryLimit; remove it, or set type: quorum',
      expect.stringContaining('rabbit.yaml:11:11  queues.orders.bindings[0].exchange: this list is not text'),
      'rabbit.yaml:12:21  queues.orders.bindings[1].exchange: "evnets" is not defined under exchanges; did you mean "events"?',
      'rabbit.yaml:13:3  queues.orders: duplicate of the key on line 6; remove one',
    ]);
  });

  it('gives only the key path for a config object', () => {
    expect(problemsOf('', { config: { queues: { q: { prefetch: 0 } } } })).toEqual([
      'queues.q.prefetch: "0" is invalid; use a whole number, from 1 to 65535',
    ]);
  });

  it.each([
    ['queues: { q: { type: quorom, deliveryLimit: 3 } }', '"quorom" is invalid'],
    ['queues: { q: { prefetch: x, concurrency: 50 } }', 'prefetch'],
    ['{ exchanges: { e: topic }, queues: { q: { bindings: [{ exchange: e }] } } }', 'exchanges.e:'],
    ['{ exchanges: [e], queues: { q: { bindings: [{ exchange: e }] } } }', 'exchanges: this list'],
    ['queues: { q: { bindings: [{ exchange: amq.topic, routingKey: ["${A}"] }] } }', 'variable A'],
    ['queues: { q: { deadLetter: { exchange: "${A}" } } }', 'variable A'],
    ['queues: { q: { retry: { delais: [1s] } } }', 'did you mean "delays"'],
    ['queues: { q: { rateLimit: { max: 1 } } }', 'rateLimit.per: this key is required'],
    ['queues: { q: { x-message-ttl: 1 } }', 'did you mean "messageTtl"'],
    ['{ defaults: { deadLetter: { exchange: x } }, queues: { a: , b: } }', 'defaults.deadLetter.exchange'],
  ])('reports one mistake once: %s', (yaml, text) => {
    expectOneProblem(yaml, text);
  });

  it('escapes terminal control characters', () => {
    expectOneProblem('"a\\e[2J\\nb\\u202e": 1', 'a\\u001b[2J\\u000ab\\u202e: unknown key');
  });
});

describe('config over a file', () => {
  it('merges sections, replaces lists and ignores undefined', () => {
    const yaml = 'queues: { q: { prefetch: 3, ack: manual, retry: { delays: [1s, 2s], jitter: 0.5 } } }';
    const config = { queues: { q: { prefetch: undefined, ack: 'auto', retry: { delays: [7] } } } };
    expect(queuesOf(yaml, { config }).q?.consume).toMatchObject({
      prefetch: 3,
      ack: 'auto',
      retry: { delays: [7], jitter: 0.5 },
    });
  });

  it('may change the form of retry', () => {
    const config = { queues: { q: { retry: { attempts: 2 } } } };
    expect(
      queuesOf('queues: { q: { retry: { delays: [9s] } } }', { config }).q?.consume.retry.delays,
    ).toEqual([1000]);
  });

  it('ignores an unset variable in a value that it overrides', () => {
    expect(load('prefix: ${UNSET}', { config: { prefix: 'p' } }).prefix).toBe('p');
  });
});

describe('features and extend', () => {
  const file = (): string =>
    save(
      '{ connection: { host: h }, defaults: { type: quorum, messageTtl: 1s }, exchanges: { e: { name: real } }, queues: { a: } }',
    );
  const bound = { queues: { b: { bindings: [{ exchange: 'e', routingKey: 'k' }] } } };

  it('share the defaults and the exchanges, without reading the file again', () => {
    const path = file();
    const withFeature = Configuration.load({ file: path }, { features: [{ config: bound }] });
    const base = Configuration.load({ file: path });
    rmSync(path);
    expect(base.extend({ config: bound }).settings).toEqual(withFeature.settings);
    expect(withFeature.settings.queues[1]).toMatchObject({
      type: 'quorum',
      bindings: [{ exchange: 'real' }],
    });
    expect(base.settings.queues).toHaveLength(1);
  });

  it('may define a key again only with the same meaning', () => {
    const base = Configuration.load({ file: file() });
    expect(base.extend({ config: { queues: { a: { type: 'quorum' } } } }).settings).toEqual(base.settings);
    const config = { queues: { a: { prefetch: 1 } } };
    const expected = [
      expect.stringContaining('queues.a: this key is already defined differently at rabbit.yaml:1'),
    ];
    expect(linesOf(() => base.extend({ config }))).toEqual(expected);
    expect(linesOf(() => Configuration.load({ file: file() }, { features: [{ config }] }))).toEqual(expected);
  });

  it('leave an existing queue as it is when a new one parks in it', () => {
    const base = Configuration.load({ file: file() });
    expect(base.extend({ config: { queues: { b: { parkIn: 'a' } } } }).settings.queues[0]).toEqual(
      base.settings.queues[0],
    );
  });

  it('hold only exchanges and queues', () => {
    const base = Configuration.load({ file: file() });
    expect(linesOf(() => base.extend({ file: save('prefix: p', 'feature.yaml') }))).toEqual([
      'feature.yaml:1:1  prefix: only exchanges and queues are allowed here; move this key to forRoot',
    ]);
    expect(
      base.extend({ file: save(fixture('application.yml'), 'feature.yaml') }).settings.queues,
    ).toHaveLength(3);
  });
});

describe('variables', () => {
  const nameOf = (text: string, env: Record<string, string>): unknown =>
    queuesOf(`queues:\n  q:\n    name: ${text}`, { env }).q?.name;

  it.each([
    ['${A}.${B:-b}', { A: 'a' }, 'a.b'],
    ['${A:-b}', { A: '' }, 'b'],
    ['x${A}', { A: '' }, 'x'],
    ['${A:-${B:-c}}', {}, 'c'],
    ['${A:-${UNSET}}', { A: 'a' }, 'a'],
    ['$${A}', { A: 'a' }, '${A}'],
    ['${A}', { A: '{ x: [${B}] } # $&' }, '{ x: [${B}] } # $&'],
    ['${A}', { A: '007' }, '007'],
    ['${constructor:-c}', {}, 'c'],
  ])('turn %s with %j into %s', (text, env, expected) => {
    expect(nameOf(text, env)).toBe(expected);
  });

  it.each([
    ['${A}${B}', 'variables A, B are not set'],
    ['${A:b}', '${NAME:-default}'],
    ['${A', 'never closed'],
  ])('refuse %s', (text, message) => {
    expectOneProblem(`prefix: ${text}`, message);
  });

  it('give a number in arguments unless quoted', () => {
    const yaml = 'queues:\n  q:\n    arguments:\n      a: ${N}\n      b: "${N}"';
    expect(queuesOf(yaml, { env: { N: '3' } }).q?.arguments).toEqual({ a: 3, b: '3' });
  });
});
