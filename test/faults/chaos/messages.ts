import fc from 'fast-check';
import { QUEUES, type TestMessage } from './protocol.js';

/** The publish timeout outlasts every fault, so most interrupted publishes are sent again and confirmed. */
const PUBLISH_TIMEOUT = 300_000;
const REQUEST_TIMEOUT = 10_000;

/** How many milliseconds a slow handler takes. That is long enough to inject a fault while it runs. */
export const SLOW = 200;

const weighted = <T>(...choices: [weight: number, value: T][]) =>
  fc.oneof(...choices.map(([weight, value]) => ({ weight, arbitrary: fc.constant(value) })));

const draws = fc.record({
  kind: weighted<TestMessage['kind']>(
    [60, 'plain'],
    [15, 'delayed'],
    [10, 'failing once'],
    [5, 'failing always'],
    [10, 'rpc'],
  ),
  queue: fc.constantFrom(...QUEUES),
  viaExchange: fc.boolean(),
  delay: fc.constantFrom(200, 1000, 1200, 2000),
  work: weighted([80, 0], [17, 10], [3, SLOW]),
});

/** Generates an endless series of messages to send from a seed. */
export function* messagesFrom(seed: number): Generator<TestMessage, never> {
  const drawn = fc.sample(draws, { seed, numRuns: 10_000, unbiased: true });
  for (let id = 0; ; id++) {
    const draw = drawn[id % drawn.length]!;
    const isRequest = draw.kind === 'rpc';
    yield {
      ...draw,
      id,
      queue: isRequest ? 'requests' : draw.queue,
      delay: draw.kind === 'delayed' ? draw.delay : 0,
      timeout: isRequest ? REQUEST_TIMEOUT : PUBLISH_TIMEOUT,
    };
  }
}
