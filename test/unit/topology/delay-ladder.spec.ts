import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { MAX_DELAY } from '../../../src/util/duration.js';
import type { Declaration, Target } from '../../../src/topology/declaration.js';
import { DelayLadder } from '../../../src/topology/delay-ladder.js';

const orders: Target = { kind: 'queue', name: 'orders' };

function route(target: Target, delay: number, priority?: number, declares = true) {
  const { message, needs } = new DelayLadder('warren', declares).route(
    {
      exchange: target.kind === 'queue' ? '' : target.name,
      routingKey: 'orders',
      mandatory: false,
      content: Buffer.alloc(0),
      properties: { priority, headers: { own: 1, 'x-death': [], 'x-warren-delay-7': '3' } },
    },
    target,
    delay,
  );
  return { message, steps: needs.flatMap((part) => part.build()) };
}

function lineOf(step: Declaration): string {
  if (step.kind === 'optional') return step.steps.map(lineOf).join('\n');
  if (step.kind === 'check') return `check ${step.target.kind} ${step.target.name}`;
  const args = Object.entries(step.arguments).map(([name, value]) => ` ${name}=${JSON.stringify(value)}`);
  if (step.kind === 'binding') {
    const { source, routingKey, destination } = step;
    return `bind ${source} "${routingKey}" to ${destination.kind} ${destination.name}${args.join('')}`;
  }
  const flags = Object.entries(step).flatMap(([name, value]) => (value === true ? [name] : []));
  return [...flags, step.kind === 'queue' ? 'queue' : step.type, step.name].join(' ') + args.join('');
}

// Messages wait in these objects across upgrades. A change here needs a new version in the names.
describe('the stored format', () => {
  const safely = 'x-dead-letter-strategy="at-least-once" x-overflow="reject-publish"';

  it('has these objects for 205 ms to a queue', () => {
    expect(route(orders, 205).steps.map(lineOf)).toEqual([
      'check queue orders',
      'durable queue warren.delay.v1.orphans x-queue-type="quorum" x-delivery-limit=2147483647',
      'fanout warren.delay.v1.orphans',
      'bind warren.delay.v1.orphans "" to queue warren.delay.v1.orphans',
      'durable queue warren.delay.v1.sink x-queue-type="quorum" x-message-ttl=0',
      'fanout warren.delay.v1.sink',
      'bind warren.delay.v1.sink "" to queue warren.delay.v1.sink',
      'durable headers warren.delay.v1.handover alternate-exchange="warren.delay.v1.orphans"',
      'durable headers warren.delay.v1.deliver alternate-exchange="warren.delay.v1.orphans"',
      'durable headers warren.delay.v1.out alternate-exchange="warren.delay.v1.deliver"',
      'bind warren.delay.v1.deliver "" to queue orders x-match="all-with-x" x-warren-delay-target="queue.orders"',
      `durable queue warren.delay.v1.gate.queue.orders x-queue-type="quorum" x-message-ttl=0 x-dead-letter-exchange="warren.delay.v1.deliver" ${safely}`,
      'bind warren.delay.v1.out "" to queue warren.delay.v1.gate.queue.orders x-match="all-with-x" x-warren-delay-target="queue.orders"',
      'durable headers warren.delay.v1.level.0',
      'bind warren.delay.v1.level.0 "" to exchange warren.delay.v1.out x-match="all-with-x" x-warren-delay-0="0"',
      `durable queue warren.delay.v1.wait.5 x-queue-type="quorum" x-message-ttl=5 x-dead-letter-exchange="warren.delay.v1.out" ${safely}`,
      'bind warren.delay.v1.level.0 "" to queue warren.delay.v1.wait.5 x-match="all-with-x" x-warren-delay-0="5"',
      'durable headers warren.delay.v1.level.1',
      'bind warren.delay.v1.level.1 "" to exchange warren.delay.v1.level.0 x-match="all-with-x" x-warren-delay-1="0"',
      'durable headers warren.delay.v1.level.2',
      'bind warren.delay.v1.level.2 "" to exchange warren.delay.v1.level.1 x-match="all-with-x" x-warren-delay-2="0"',
      `durable queue warren.delay.v1.wait.200 x-queue-type="quorum" x-message-ttl=200 x-dead-letter-exchange="warren.delay.v1.level.1" ${safely}`,
      'bind warren.delay.v1.level.2 "" to queue warren.delay.v1.wait.200 x-match="all-with-x" x-warren-delay-2="2"',
    ]);
  });

  it('has this address and these headers', () => {
    const { message } = route(orders, 205);

    expect(message).toMatchObject({
      exchange: 'warren.delay.v1.level.2',
      routingKey: 'orders',
      mandatory: true,
    });
    expect(message.properties.headers).toEqual({
      own: 1,
      'x-original-exchange': '',
      'x-original-routingKey': 'orders',
      'x-warren-delay-target': 'queue.orders',
      'x-warren-delay-0': '5',
      'x-warren-delay-1': '0',
      'x-warren-delay-2': '2',
    });
  });

  it('has these bindings to a target exchange', () => {
    const match = 'x-match="all-with-x" x-warren-delay-target="exchange.events"';
    const lines = route({ kind: 'exchange', name: 'events' }, 1).steps.map(lineOf);

    expect(lines.filter((line) => line.endsWith(match))).toEqual([
      `bind warren.delay.v1.handover "" to exchange events ${match}`,
      `bind warren.delay.v1.deliver "" to exchange warren.delay.v1.handover ${match}`,
      `bind warren.delay.v1.deliver "" to exchange warren.delay.v1.sink ${match}`,
      `bind warren.delay.v1.out "" to queue warren.delay.v1.gate.exchange.events ${match}`,
    ]);
  });

  it('has separate wait queues for priorities above 4', () => {
    expect(route(orders, 30, 4).message.properties.headers['x-warren-delay-1']).toBe('3');
    const { message, steps } = route(orders, 30, 5);

    expect(message.properties.headers).toMatchObject({
      'x-warren-delay-0': '0',
      'x-warren-delay-1': '3.high',
    });
    expect(steps.map(lineOf).at(-1)).toBe(
      'bind warren.delay.v1.level.1 "" to queue warren.delay.v1.wait.30.high x-match="all-with-x" x-warren-delay-1="3.high"',
    );
  });

  it('names the gate of a long label by its hash', () => {
    const gateOf = (length: number) =>
      route({ kind: 'queue', name: 'q'.repeat(length) }, 1)
        .steps.map(lineOf)
        .join(' ')
        .match(/warren\.delay\.v1\.gate\.(\S+)/)?.[1];

    expect(gateOf(114)).toBe(`queue.${'q'.repeat(114)}`);
    expect(gateOf(115)).toBe('sha256.42e341a3b0fc59308e1dc3f55cbb5f56d3086273ac3c30aec0977d14f71ddfc3');
  });
});

it('only checks its objects under declare: false', () => {
  const kinds = route(orders, 205, 0, false).steps.map(({ kind }) => kind);

  expect(new Set(kinds)).toEqual(new Set(['check']));
  expect(new DelayLadder('warren', false).rebind([orders])).toEqual([]);
});

it('routes any delay through wait queues whose TTLs sum to it, one for each non-zero digit, to its target', () => {
  const delays = fc.oneof(
    fc.integer({ min: 1, max: MAX_DELAY }),
    fc.stringMatching(/^[1-9][0019]{0,9}$/).map(Number),
  );

  const walks = fc.property(delays, fc.nat(9), (delay, priority) => {
    const { message, steps } = route(orders, delay, priority);
    const carried: Record<string, unknown> = { ...message.properties.headers, 'x-match': 'all-with-x' };
    const waits: number[] = [];
    let at: Target = { kind: 'exchange', name: message.exchange };
    while (at.name !== orders.name) {
      const { kind, name } = at;
      const next = steps.flatMap((step): Target[] => {
        if (kind === 'exchange' && step.kind === 'binding' && step.source === name) {
          const matches = Object.entries(step.arguments).every(
            ([header, value]) => carried[header] === value,
          );
          return matches ? [step.destination] : [];
        }
        if (kind !== 'queue' || step.kind !== 'queue' || step.name !== name) return [];
        waits.push(step.arguments['x-message-ttl'] as number);
        return [{ kind: 'exchange', name: step.arguments['x-dead-letter-exchange'] as string }];
      });
      expect(next).toHaveLength(1);
      at = next[0]!;
    }

    expect(waits.reduce((sum, wait) => sum + wait)).toBe(delay);
    expect(waits.filter((wait) => wait > 0)).toHaveLength(String(delay).replaceAll('0', '').length);
  });

  fc.assert(walks, { seed: 9, numRuns: 300, examples: [[MAX_DELAY, 0]] });
});
