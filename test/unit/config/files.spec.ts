import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { stringify } from 'yaml';
import { RabbitError } from '../../../src/util/errors.js';
import { queueSchema, rootSchema } from '../../../src/config/schema.js';
import { expectOneProblem, failureOf, fixture, load, problemsOf, queuesOf } from './load-helpers.js';

describe.each(['rabbit.yaml', 'application.yml'])('%s as people save it', (name) => {
  const clean = fixture(name);

  it.each([
    ['a byte order mark and CRLF', `\ufeff${clean.replaceAll('\n', '\r\n')}`],
    ['CR alone', clean.replaceAll('\n', '\r')],
    ['trailing blanks', clean.replaceAll('\n', ' \t\n')],
    ['document markers', `---\n${clean}...\n---\n`],
    ['quoted numbers', clean.replace(/: (\d+)$/gm, ': "$1"')],
    [
      'keywords in capitals',
      clean.replace(/: (quorum|topic|manual|at-least-once)/g, (word) => word.toUpperCase()),
    ],
  ])('is the same with %s', (_name, text) => {
    expect(load(text)).toEqual(load(clean));
  });

  it.each([
    ['tabs', clean.replace(/^ {2}/gm, '\t'), 'a tab is used to indent'],
    ['no-break indentation', clean.replace(/^ {2}/gm, '\u00a0\u00a0'), 'non-breaking'],
    ['a no-break space after a key', clean.replace(/(url|host): /, '$1:\u00a0'), 'non-breaking'],
    ['a Markdown fence', `\`\`\`yaml\n${clean}\`\`\`\n`, 'Markdown fence'],
    ['UTF-16', Buffer.from(`\ufeff${clean}`, 'utf16le'), 'save it as UTF-8'],
    ['a Windows code page', Buffer.from(`# é\n${clean}`, 'latin1'), 'save it as UTF-8'],
  ])('names the cause with %s', (_name, content, cause) => {
    expect(problemsOf(content).join('\n')).toContain(cause);
  });
});

describe('YAML', () => {
  it.each(['007', '1e3', '1.10', '0x1F', 'true', '12345678901234567890'])('keeps the text of %s', (text) => {
    const settings = load(
      `connection: { host: h, password: ${text} }\nqueues: { q: { bindings: [{ exchange: amq.topic, routingKey: ${text} }] } }`,
    );
    expect([settings.connection.nodes[0]?.password, settings.queues[0]?.bindings[0]?.routingKey]).toEqual([
      text,
      text,
    ]);
  });

  it('takes any key as a name', () => {
    const names = ['no', '5', '007', 'null', '__proto__', 'constructor', 'headers'];
    const { queues } = load(
      `queues: { ${names.map((name) => `${name}: { name: , parkIn: 1.10 }`).join(', ')} }`,
    );
    expect(queues.map(({ name, parkIn }) => [name, parkIn])).toEqual(names.map((name) => [name, '1.10']));
  });

  it('treats __proto__ as data', () => {
    const { q } = queuesOf('queues: { q: { arguments: { __proto__: { polluted: 1 } } } }');
    expect(Object.entries(q?.arguments ?? {})).toEqual([['__proto__', { polluted: 1 }]]);
    expectOneProblem('__proto__: { prefix: a }', '__proto__: unknown key');
    expect({}).not.toHaveProperty('polluted');
  });

  it('takes empty sections', () => {
    expect(
      load('defaults:\npublish:\nexchanges:\nqueues:\n  q:\n    bindings:\n    retry:\n    arguments:\n'),
    ).toEqual(load('queues: { q: {} }'));
  });

  it('expands anchors and merge keys', () => {
    const { q } = queuesOf(`
      x-a: &a { prefetch: 1, ack: manual }
      x-b: &b { prefetch: 2, ack: auto, type: quorum }
      queues: { q: { prefetch: 3, <<: [*a, *b] } }`);
    expect(q).toMatchObject({ type: 'quorum', consume: { prefetch: 3, ack: 'manual' } });
  });

  it.each([
    ['prefix: a\n---\nprefix: b', 'second document'],
    ['- a', 'does not contain keys and values'],
    ['prefix: *.created', 'quote it'],
    ['publish: { timeout: ${T} }', 'needs quotes'],
    ['queues: { <<: 5 }', 'merges only sections'],
  ])('refuses %j', (yaml, text) => {
    expect(problemsOf(yaml)[0]).toContain(text);
  });
});

describe('limits', () => {
  it('refuse an object with a circular reference', () => {
    const loop: Record<string, unknown> = {};
    Object.assign(loop, { a: loop, b: loop });
    expect(problemsOf('', { config: { queues: { q: { arguments: loop } } } })[0]).toContain(
      'circular reference',
    );
  });

  it('stop listing at 200 problems', () => {
    const { message } = failureOf(() => load(Array.from({ length: 500 }, (_, i) => `k${i}: 1`).join('\n')));
    expect(message).toContain('at least 200 problems');
    expect(message.split('\n')).toHaveLength(201);
  });

  it('leave room for 3,000 queues that share an anchor', () => {
    const queues = Array.from(
      { length: 3000 },
      (_, i) => `  q${i}: { <<: *a, bindings: [{ exchange: amq.topic, routingKey: k${i} }] }`,
    );
    expect(
      load(`x-a: &a { type: quorum, retry: { delays: [1s, 2s] } }\nqueues:\n${queues.join('\n')}`).queues,
    ).toHaveLength(3000);
  });
});

describe('any text loads, or is INVALID_CONFIG with a line for each problem', () => {
  const holds = (text: fc.Arbitrary<string | Uint8Array>): void => {
    const property = fc.property(text, (yaml) => {
      try {
        load(yaml);
      } catch (error) {
        if (!(error instanceof RabbitError) || error.code !== 'INVALID_CONFIG') throw error;
        expect(error.message).toMatch(/^.+(\n\S*rabbit\.yaml\P{Cc}+)+$/u);
      }
    });
    fc.assert(property, { seed: 4, numRuns: Number(process.env.PROPERTY_RUNS ?? 400) });
  };
  const piece = fc.constantFrom(
    ...': |- |\n|  |\t|[|]|{|}|,|&a |*a|<<: |!!binary |!!set |? |"|\'|#|${|$|---\n|%YAML 1.1\n|~|\0|>|__proto__|1e999'.split(
      '|',
    ),
  );

  it('for noise', () => {
    holds(
      fc.oneof(fc.uint8Array(), fc.string({ unit: 'binary' }), fc.string({ unit: piece, maxLength: 30 })),
    );
  });

  it('for damaged samples', () => {
    const edits = fc.array(fc.tuple(fc.nat(1000), fc.nat(12), piece), { minLength: 1, maxLength: 3 });
    holds(
      fc
        .tuple(fc.constantFrom(fixture('rabbit.yaml'), fixture('application.yml')), edits)
        .map(([sample, changes]) =>
          changes.reduce(
            (text, [at, cut, put]) =>
              text.slice(0, at % text.length) + put + text.slice((at % text.length) + cut),
            sample,
          ),
        ),
    );
  });

  it('for known keys with values of any shape', () => {
    const inner =
      'exchange routingKey headers match strategy delays attempts jitter max per url urls host tls ca key x-message-ttl x-dead-letter-exchange addresses listener.simple.retry.enabled ssl.enabled a_queue a_delay_queue a_exchange a_routing_key ttl';
    const key = fc.constantFrom(...Object.keys(queueSchema.out.shape), ...inner.split(' '));
    const leaf = fc.constantFrom(
      null,
      '',
      'a',
      0,
      -1,
      5,
      Number.NaN,
      true,
      false,
      '1s',
      'quorum',
      'stream',
      'none',
      '${U}',
      'amqp://h',
    );
    const { value } = fc.letrec((tie) => ({
      value: fc.oneof(
        { maxDepth: 3 },
        leaf,
        fc.array(tie('value'), { maxLength: 2 }),
        fc.dictionary(key, tie('value'), { maxKeys: 3 }),
      ),
    }));
    const section = fc.dictionary(key, value, { maxKeys: 4 });
    const top = fc.constantFrom(...Object.keys(rootSchema.out.shape), 'rabbitmq', 'mqconfig');
    const body = fc.oneof(value, section, fc.dictionary(fc.constantFrom('a', 'a.dlq', ''), section));
    holds(fc.dictionary(top, body, { maxKeys: 4 }).map((data) => stringify(data)));
  });
});
