import { expect, it } from 'vitest';
import { ConnectionRegistry } from '../../../src/nest/connection-registry.js';
import { ladder } from '../../support/delay-ladder.js';
import { TARGET_HEADER } from '../../../src/topology/delay-ladder-objects.js';
import { observe, startApp, unique } from '../../support/index.js';

const TOO_LONG = 'k'.repeat(256);
const config = {
  exchanges: { events: { type: 'fanout' as const } },
  queues: { orders: { bindings: [{ exchange: 'events' }] } },
};

it('fails only the message that cannot be encoded, whether it is probed, written or committed', async () => {
  const { app } = await startApp({ config });
  const [{ transport }] = app.get(ConnectionRegistry).runtimes;
  const limits = { timeout: 10_000 };
  const properties = { headers: {} };
  const to = (routingKey: string, exchange = unique('events')) => ({
    message: { exchange, routingKey, mandatory: true, content: Buffer.from('1'), properties },
    bytes: 1,
  });
  const outcomes = (...calls: Promise<void>[]) =>
    Promise.all(calls.map((call) => call.then(() => 'confirmed').catch(({ code }) => code)));

  expect(
    await outcomes(
      transport.publish(to(TOO_LONG), limits),
      transport.publish(to('key', TOO_LONG), limits),
      transport.publish(to('key'), limits),
      transport.publish(to(TOO_LONG), limits),
      transport.commit([to('key'), to(TOO_LONG)], limits),
    ),
  ).toEqual(['INVALID_MESSAGE', 'INVALID_MESSAGE', 'confirmed', 'INVALID_MESSAGE', 'INVALID_MESSAGE']);
  expect(await (await observe()).count(unique('orders'))).toBe(1);
});

it('keeps publishing when a message in a delay gate has an original routing key that is too long', async () => {
  const queues = { orders: { ...config.queues.orders, maxLength: 10, overflow: 'reject-publish' as const } };
  const { app, rabbit } = await startApp({ config: { ...config, queues, publish: { timeout: '1h' } } });
  const [{ plan }] = app.get(ConnectionRegistry).runtimes;
  const gate = plan.ladder.gatesOf({ kind: 'exchange', name: unique('events') }).at(-1)!;
  const broker = await observe();
  await rabbit.publish('events', '', 'starts the relay', { delay: '1000s' });
  await expect.poll(() => broker.consumers(ladder(`gate.${gate.label}`))).toBe(1);

  const headers = { [TARGET_HEADER]: gate.label, 'x-original-routingKey': TOO_LONG };
  await broker.publish('', ladder(`gate.${gate.label}`), 'forged', { headers });

  // The relay rejects the message, so the broker dead-letters it to the exchange.
  await broker.take(unique('orders'));
  await rabbit.publish('events', '', 'next');
  expect((await broker.take(unique('orders'))).json).toBe('next');
});
