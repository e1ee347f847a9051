import { describe, expect, it } from 'vitest';
import { parse } from 'yaml';
import { findWarnings } from '../../../src/cli/check/topology-warnings.js';
import { Configuration } from '../../../src/config/configuration.js';
import { RoutingGraph } from '../../../src/topology/routing-graph.js';

function warnings(config) {
  const source = { config: typeof config === 'string' ? parse(config) : config };
  const { settings } = Configuration.load(source, { connectionOptional: true });
  return findWarnings(new RoutingGraph(settings)).map(
    ({ code, path, message }) => `${code} ${path}: ${message}`,
  );
}

const bound = (key) => `bindings: [{ exchange: e, routingKey: '${key}' }]`;

describe('the warnings of check', () => {
  it.each([
    [
      `{ exchanges: { e: {} }, queues: { a: { ${bound('k')}, deadLetter: { exchange: e, routingKey: dead } } } }`,
      /^dead-letter-unroutable queues.a: .*exchange "e" with key "dead"/,
    ],
    [
      `{ exchanges: { e: {}, d: {} }, queues: { a: { ${bound('k')}, deadLetter: { exchange: d } },
        b: { bindings: [{ exchange: d, routingKey: other }] } } }`,
      /^dead-letter-unroutable queues.a: .*exchange "d" with key "k"/,
    ],
    [
      `{ exchanges: { e: {} }, queues: { a: { ${bound('k.*')}, messageTtl: 1s, deadLetter: { exchange: e } } } }`,
      /^dead-letter-cycle queues.a: .*"a" -> "a"/,
    ],
    [
      `queues: { a: { parkIn: b, deadLetter: { exchange: '', routingKey: b } },
        b: { messageTtl: 5s, deadLetter: { exchange: '', routingKey: a } } }`,
      /^dead-letter-cycle queues.a: .*"a" -> "b" -> "a"/,
    ],
    [
      `queues: { a: { deadLetter: { exchange: '', routingKey: b } }, b: {} }`,
      /^dead-letter-not-parked queues.a: .*to "b", but failures are parked in "a.dlq"/,
    ],
    ['exchanges: { e: {} }', /^exchange-unbound exchanges.e/],
    [
      `{ exchanges: { e: {} }, queues: { a: { ${bound('goods#')} } } }`,
      /^literal-wildcard .*as in "goods.#"/,
    ],
    [
      `{ exchanges: { e: { type: direct } }, queues: { a: { ${bound('a.*')} } } }`,
      /^literal-wildcard .*direct/,
    ],
    ['queues: { a: { durable: false } }', /^removed-feature .*neither durable nor exclusive/],
    ['queues: { a: { arguments: { x-queue-mode: lazy } } }', /^removed-feature .*x-queue-mode/],
    ['queues: { a: { arguments: { x-queue-master-locator: random } } }', /^removed-feature .*master-locator/],
    ['queues: { a: { arguments: { x-queue-version: 1 } } }', /^removed-feature .*x-queue-version/],
    [
      `{ exchanges: { e: { type: x-delayed-message } }, queues: { a: { ${bound('k')} } } }`,
      /^removed-feature/,
    ],
  ])('has one for %s', (config, warning) => {
    expect(warnings(config)).toEqual([expect.stringMatching(warning)]);
  });

  it.each([
    'queues: { a: { type: quorum }, b: { perInstance: true }, c: { durable: false, exclusive: true } }',
    `queues: { a: { parkIn: b, deadLetter: { exchange: '', routingKey: b } }, b: {} }`,
    '{ exchanges: { e: { declare: false } }, queues: { a: { deadLetter: { exchange: e } } } }',
    `{ exchanges: { e: { alternateExchange: f }, f: { type: fanout } },
      queues: { a: { parkIn: b, deadLetter: { exchange: e } }, b: { bindings: [{ exchange: f }] } } }`,
    `{ exchanges: { e: {}, d: {} }, queues: { a: { ${bound('k.*')}, deadLetter: { exchange: d } },
      b: { bindings: [{ exchange: d, routingKey: k.one }] } } }`,
  ])('has none for %s', (config) => {
    expect(warnings(config)).toEqual([]);
  });

  it('follows a long chain of dead letters', () => {
    const next = (n) => ({ messageTtl: 1, deadLetter: { exchange: '', routingKey: `q${(n + 1) % 3000}` } });
    const queues = Object.fromEntries(Array.from({ length: 3000 }, (_, n) => [`q${n}`, next(n)]));
    expect(warnings({ queues })).toEqual([expect.stringMatching(/^dead-letter-cycle .*"q2999" -> "q0"/)]);
  });
});
