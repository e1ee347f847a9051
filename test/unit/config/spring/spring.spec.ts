import { describe, expect, it } from 'vitest';
import { expectOneProblem, fixture, load, queuesOf } from '../load-helpers.js';

const sample = fixture('application.yml');
const rabbit = (keys: string): string =>
  `spring:\n  rabbitmq: { ${keys} }\nmqconfig: { a_exchange: e, a_queue: q, a_routing_key: k }`;

describe('a Spring file', () => {
  it('gives the classic queues that a Spring service declares', () => {
    const exchange = 'coupon.event.exchange';
    const plain = { type: 'classic', durable: true, consume: { ack: 'manual' } };
    const settings = load(sample, { config: { defaults: { type: 'quorum' } } });
    expect(settings).toMatchObject({
      connection: {
        nodes: [{ host: 'localhost', port: 5672, vhost: '/', username: 'admin', password: 'password' }],
      },
      exchanges: [{ key: exchange, type: 'topic', durable: true }],
      queues: [
        {
          ...plain,
          key: 'coupon.release.delay.queue',
          messageTtl: 15_000,
          bindings: [{ exchange, routingKey: 'coupon.release.delay.routing.key' }],
        },
        {
          ...plain,
          key: 'coupon.release.queue',
          bindings: [{ exchange, routingKey: 'coupon.release.routing.key' }],
        },
      ],
    });
    expect(settings.queues.map(({ deadLetter }) => deadLetter)).toEqual([
      { exchange, routingKey: 'coupon.release.routing.key' },
      undefined,
    ]);
  });

  it.each<[string, (text: string) => string]>([
    ['kebab case', (text) => text.replaceAll('_', '-')],
    ['camel case', (text) => text.replace(/[_-](\w)/g, (_, letter: string) => letter.toUpperCase())],
    [
      'dotted keys',
      (text) =>
        text
          .replace('spring:\n  rabbitmq:', 'spring.rabbitmq:')
          .replace('listener:\n      simple:', 'listener.simple:'),
    ],
    ['a top-level rabbitmq', (text) => text.replace('spring:\n  rabbitmq:', 'rabbitmq:')],
    ['a direct listener', (text) => text.replace('simple:', 'direct:')],
    ['several documents', (text) => text.replace('mqconfig:', '---\nmqconfig:')],
    ['unset variables elsewhere', (text) => text.replace('9002', '${PORT}')],
    [
      'defaults of variables',
      (text) => text.replace('admin', '${USER:admin}').replace('15000', '${TTL:-15000}'),
    ],
    [
      'references to properties',
      (text) => `${text.replace('admin', '${app.user-name}')}app: { userName: '\${U:admin}' }`,
    ],
    [
      'keys that are not mapped',
      (text) => text.replace('    listener:', '    publisher-confirm-type: correlated\n    listener:'),
    ],
  ])('is the same with %s', (_name, change) => {
    expect(change(sample)).not.toBe(sample);
    expect(load(change(sample))).toEqual(load(sample));
  });

  it.each([
    ['', [{ host: 'localhost', port: 5672, username: 'guest', secure: false }]],
    ['password: 007', [{ password: '007' }]],
    ['host: h, ssl.enabled: true', [{ secure: true, port: 5671 }]],
    [
      'addresses: "a:1, b", username: u, virtual-host: v',
      [
        { host: 'a', port: 1, username: 'u', vhost: 'v' },
        { host: 'b', port: 5672, username: 'u' },
      ],
    ],
    [
      'addresses: ["amqps://x:y@a/v", "amqps://b"], username: u',
      [
        { username: 'x', secure: true },
        { host: 'b', password: 'y', vhost: 'v' },
      ],
    ],
  ])('connects with { %s }', (keys, nodes) => {
    expect(load(rabbit(keys)).connection.nodes).toMatchObject(nodes);
  });

  it("reads durations in Spring's units", () => {
    expect(load(rabbit('requested-heartbeat: 30, connection-timeout: PT1M5S')).connection).toMatchObject({
      heartbeat: 30_000,
      connectTimeout: 65_000,
    });
  });

  it.each([
    ['enabled: true', [1000, 1000]],
    ['enabled: true, max-attempts: 5, initial-interval: 2000, multiplier: 2', [2000, 4000, 8000, 10_000]],
    ['enabled: true, max-retries: 1', [1000]],
    ['enabled: false', []],
    ['max-attempts: 9', [1000, 5000, 30_000]],
  ])('maps retry { %s }', (retry, delays) => {
    expect(
      queuesOf(rabbit(`listener.simple: { prefetch: 4, retry: { ${retry} } }`)).q?.consume,
    ).toMatchObject({ prefetch: 4, retry: { delays } });
  });

  it('takes our own keys beside it', () => {
    const queues = queuesOf(
      `${rabbit('')}\nqueues: { q: { prefetch: 1 }, mine: { bindings: [{ exchange: e, routingKey: m }] } }`,
    );
    expect(queues).toMatchObject({
      q: { bindings: [{ routingKey: 'k' }], consume: { prefetch: 1 } },
      mine: { bindings: [{ exchange: 'e' }] },
    });
  });

  it('binds each queue to the exchange whose key has the same prefix', () => {
    const yaml =
      'mqconfig: { order_event_exchange: o, stock_event_exchange: s, stock_free_queue: q, stock_free_routing_key: k }';
    expect(queuesOf(yaml).q?.bindings).toEqual([{ exchange: 's', routingKey: 'k' }]);
    expectOneProblem(yaml.replaceAll('stock_free', 'other'), 'unclear which');
  });

  it.each([
    ['', {}, 'base'],
    ['spring.profiles.active: dev', {}, 'dev'],
    ['spring.profiles.active: dev', { SPRING_PROFILES_ACTIVE: 'x,prod' }, 'prod'],
    ['spring.profiles.group.live: [prod]', { SPRING_PROFILES_ACTIVE: 'live' }, 'prod'],
  ])('applies the active profile: %j %j', (line, env, host) => {
    const yaml = [
      `spring.rabbitmq.host: base\n${line}`,
      'spring: { profiles: dev, rabbitmq.host: dev }',
      'spring: { config.activate.on-profile: prod, rabbitmq.host: prod }',
    ].join('\n---\n');
    expect(load(yaml, { env }).connection.nodes[0]?.host).toBe(host);
  });

  it.each([
    [sample.replace('5672', 'many'), 'rabbit.yaml:8:11  spring.rabbitmq.port:'],
    [sample.replace('host: localhost', 'hots: h'), 'did you mean "host"'],
    [sample.replace('host: localhost', 'host: ${H}'), 'variable H is not set'],
    [sample.replace('  ttl: 15000', ''), 'has no ttl'],
    [sample.replace('15000', 'soon'), 'mqconfig.ttl: "soon"'],
    [sample.replace('coupon_release_queue', 'coupon_release_qeue'), 'has no coupon_release_queue'],
    [sample.replace('coupon.event.exchange', '${E}'), 'variable E is not set'],
    [rabbit('ssl: { enabled: true, trust-store: a.jks }'), 'PEM files'],
    [rabbit('host: "${spring.rabbitmq.host}"'), 'refer to each other'],
    [`${sample}---\nspring.config.activate.on-profile: a & b`, 'profile expressions'],
  ])('is refused in case %#, naming the cause', (yaml, text) => {
    expectOneProblem(yaml, text);
  });
});
