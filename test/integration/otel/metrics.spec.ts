import { openTelemetry } from 'nestjs-warren/otel';
import { expect, it } from 'vitest';
import { observe, unique } from '../../support/index.js';
import { startSdk } from '../../support/otel-sdk.js';
import { startShop } from './instrumented-app.js';

it('counts and times publishes and attempts, with no routing key among the attributes', async () => {
  // Made before the SDK starts, as a module's options are.
  const middleware = openTelemetry();
  const sdk = startSdk();
  const { rabbit } = await startShop(middleware);

  await rabbit.publish('shop', 'order.1', 'ok');
  await rabbit.publish('shop', 'order.2', 'fail');
  await expect(rabbit.publish('shop', 'nothing', 'ok')).rejects.toThrow();
  await sdk.spans('process', 4);

  const attributes = (name: string, type: string, destination: string, error?: string) => ({
    'messaging.system': 'rabbitmq',
    'messaging.operation.name': name,
    'messaging.operation.type': type,
    'messaging.destination.name': unique(destination),
    'server.address': expect.any(String),
    'server.port': expect.any(Number),
    'error.type': error,
  });
  const sent = [
    { attributes: attributes('publish', 'send', 'shop'), value: 2 },
    { attributes: attributes('publish', 'send', 'shop', 'UNROUTABLE'), value: 1 },
  ];
  const consumed = [
    { attributes: attributes('process', 'process', 'orders'), value: 1 },
    { attributes: attributes('process', 'process', 'orders', 'StoreDown'), value: 3 },
  ];
  const timed = (points: typeof sent) =>
    points.map((point) => ({
      ...point,
      value: expect.objectContaining({
        count: point.value,
        buckets: expect.objectContaining({ boundaries: expect.arrayContaining([0.005, 10]) }),
      }),
    }));
  expect(await sdk.metric('messaging.client.sent.messages')).toEqual({ unit: '{message}', points: sent });
  expect(await sdk.metric('messaging.client.consumed.messages')).toEqual({
    unit: '{message}',
    points: consumed,
  });
  expect(await sdk.metric('messaging.client.operation.duration')).toEqual({ unit: 's', points: timed(sent) });
  expect(await sdk.metric('messaging.process.duration')).toEqual({ unit: 's', points: timed(consumed) });
});

it("counts retries, parks and drops, without a handler's free-text reason as an attribute", async () => {
  const sdk = startSdk();
  const { rabbit } = await startShop();
  const broker = await observe();
  const points = async (name: string) => new Set((await sdk.metric(`warren.${name}.messages`)).points);
  const point = (value: number, queue: string, reason?: string) => ({
    value,
    attributes: { 'messaging.system': 'rabbitmq', 'warren.queue': queue, 'warren.reason': reason },
  });

  for (const what of ['ok', 'fail', 'park', 'park']) await rabbit.send('orders', what);
  await broker.send(unique('orders'), Buffer.from('{'));
  await rabbit.publish('shop', 'news', {});

  await expect
    .poll(() => points('parked'))
    .toEqual(
      new Set([
        point(1, 'orders', 'exhausted'),
        point(2, 'orders', 'requested'),
        point(1, 'orders', 'undecodable'),
      ]),
    );
  await expect.poll(() => points('retried')).toEqual(new Set([point(2, 'orders')]));
  await expect.poll(() => points('dropped')).toEqual(new Set([point(1, 'news', 'failed')]));
});

it('keeps working when an event listener throws or rejects', async () => {
  const sdk = startSdk();
  const otel = openTelemetry();
  const careless = () => {
    throw new Error('A careless listener');
  };
  const { rabbit } = await startShop({ ...otel, events: [careless, async () => careless(), ...otel.events] });

  await rabbit.send('orders', 'park');

  await expect
    .poll(async () => (await sdk.metric('warren.parked.messages')).points)
    .toMatchObject([{ value: 1 }]);
});
