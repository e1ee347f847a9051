import type { RabbitConfig, RabbitModuleOptions } from 'nestjs-warren';
import { openTelemetry } from 'nestjs-warren/otel';
import { MemoryBroker } from 'nestjs-warren/testing';
import { expect, it } from 'vitest';
import { GAUGES } from '../../../src/otel/gauges.js';
import { deferred } from '../../../src/util/async.js';
import { manualSection } from '../../support/manual.js';
import { appOn } from '../../support/memory-app.js';
import { startSdk } from '../../support/otel-sdk.js';

const ORDERS: RabbitConfig = { queues: { orders: {} } };

function startGauges() {
  const sdk = startSdk();
  /** Gives a gauge's points that are not 0, each under the values of its attributes. */
  return async (name: string) => {
    const { points } = await sdk.metric(`warren.${name}`);
    const nonZero = points?.filter(({ value }) => value !== 0);
    return (
      nonZero &&
      Object.fromEntries(nonZero.map((each) => [Object.values(each.attributes).join(' '), each.value]))
    );
  };
}

const start = (config = ORDERS, broker = new MemoryBroker(), options: RabbitModuleOptions = {}) =>
  appOn(broker, config, { middleware: openTelemetry(), ...options });

it("follows a consumer's state and load, and goes to 0 when the consumer is removed", async () => {
  const gauge = startGauges();
  const { rabbit, consumers } = await start({ queues: { orders: { concurrency: 2, prefetch: 5 } } });
  const release = deferred();
  const subscription = await consumers.subscribe('orders', () => release.promise);
  for (const order of [1, 2, 3, 4, 5]) await rabbit.send('orders', order);

  await expect.poll(() => gauge('consumer.waiting')).toEqual({ 'default orders': 3 });
  expect(await gauge('consumer.running')).toEqual({ 'default orders': 2 });
  expect(await gauge('consumer.state')).toEqual({ 'default orders running': 1 });
  for (const unused of ['breaker.state', 'consumer.activity', 'outbox.backlog'])
    expect(await gauge(unused)).toBeUndefined();

  release.resolve();
  await consumers.pause('orders');
  expect(await gauge('consumer.state')).toEqual({ 'default orders paused': 1 });

  await subscription.unsubscribe();
  expect(await gauge('consumer.state')).toEqual({});
});

it('counts the active partitions under the name of their queue', async () => {
  const gauge = startGauges();
  const broker = new MemoryBroker();
  const { rabbit, consumers } = await start({ queues: { orders: { partitions: 8 } } }, broker);
  await consumers.subscribe('orders', () => {});
  for (const partitionKey of ['a', 42]) await rabbit.send('orders', {}, { partitionKey });
  await broker.idle();

  expect(await gauge('consumer.partitions')).toEqual({ 'default orders': 2 });
  await broker.advance('5s');
  expect(await gauge('consumer.partitions')).toEqual({});
});

it('follows the breaker', async () => {
  const gauge = startGauges();
  const broker = new MemoryBroker();
  const breaker = { failures: 1, within: '1m', pause: '10s' } as const;
  const { rabbit, consumers } = await start(
    { queues: { orders: { breaker, retry: { delays: [0] } } } },
    broker,
  );
  let isDown = true;
  await consumers.subscribe('orders', () => (isDown ? Promise.reject(new Error('Down')) : undefined));

  await rabbit.send('orders', 1);
  await expect.poll(() => gauge('breaker.state')).toEqual({ 'default orders open': 1 });
  isDown = false;
  await broker.advance('11s');
  expect(await gauge('breaker.state')).toEqual({ 'default orders closed': 1 });
});

it.each([
  { limit: 'maxPending', publish: { maxPending: 4 }, usage: 0.5 },
  { limit: 'maxPendingBytes', publish: { maxPendingBytes: 8000 }, usage: 0.25 },
])('measures the publish buffer against $limit', async ({ publish, usage }) => {
  const gauge = startGauges();
  const release = deferred();
  const { rabbit, monitor } = await start({ ...ORDERS, publish }, undefined, {
    middleware: { publish: [(_, next) => release.promise.then(next)], events: [...openTelemetry().events] },
  });
  const sent = [1, 2].map(() => rabbit.send('orders', Buffer.alloc(1000)));

  expect(monitor.status().publishBuffers).toEqual([
    { connection: 'default', messages: 2, bytes: 2000, usage },
  ]);
  expect(await gauge('publish.buffer.messages')).toEqual({ default: 2 });
  expect(await gauge('publish.buffer.bytes')).toEqual({ default: 2000 });
  expect(await gauge('publish.buffer.usage.ratio')).toEqual({ default: usage });

  release.resolve();
  await Promise.all(sent);
  expect(await gauge('publish.buffer.usage.ratio')).toEqual({});
});

it('adds up connections that share a name, and forgets one that has closed', async () => {
  const gauge = startGauges();
  const broker = new MemoryBroker();
  const config = { queues: { orders: { singleActiveConsumer: true } } };
  const [first, second] = [await start(config, broker), await start(config, broker)];
  for (const { consumers } of [first, second]) await consumers.subscribe('orders', () => {});
  await second.rabbit.send('orders', 1);
  await broker.idle();

  expect(await gauge('connection.state')).toEqual({ 'default publisher up': 2, 'default consumer up': 2 });
  expect(await gauge('consumer.activity')).toEqual({
    'default orders active': 1,
    'default orders standby': 1,
  });

  await first.close();
  await second.rabbit.send('orders', 2);
  await broker.idle();
  expect(await gauge('connection.state')).toEqual({ 'default publisher up': 1, 'default consumer up': 1 });
  expect(await gauge('consumer.activity')).toEqual({ 'default orders active': 1 });
});

it('appears with the first message if the SDK starts after the app', async () => {
  const { rabbit } = await start();
  const gauge = startGauges();

  await rabbit.send('orders', 1);

  expect(await gauge('connection.state')).toEqual({ 'default publisher up': 1, 'default consumer up': 1 });
});

it('counts the problems with delays by state', () => {
  const connection = 'default';
  const { read } = GAUGES.find(({ name }) => name === 'warren.delay.problems')!;
  const delays = ['gate', 'orphans'].map((reason) => ({ connection, state: 'degraded' as const, reason }));

  const points = read({
    connections: [{ connection, role: 'publisher', state: 'up' }],
    consumers: [],
    delays,
  });

  expect(points.map(([value, attributes]) => [attributes['warren.state'], value])).toEqual([
    ['down', 0],
    ['degraded', 2],
  ]);
});

it('counts the events that the manual says to alert on', async () => {
  const counter = startGauges();
  const [listener] = openTelemetry().events;
  const warnings = ['broker.warning', 'consumer.warning', 'password.failed', 'topology.failed'];

  for (const type of [...warnings, 'consumer.started']) listener({ type, connection: 'default' } as never);

  expect(await counter('warnings')).toEqual(
    Object.fromEntries(warnings.map((type) => [`default ${type}`, 1])),
  );
});

it('lists every gauge in the manual', () => {
  const listed = manualSection('tracing.md', 'Gauges').matchAll(/^\| `([\w.]+)`/gm);

  expect(new Set(Array.from(listed, ([, name]) => name))).toEqual(new Set(GAUGES.map(({ name }) => name)));
});
