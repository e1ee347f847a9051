import type { Socket } from 'node:net';
import { connect } from 'amqplib';
import { expect, it, onTestFinished } from 'vitest';
import { brokerUrl, observe, unique } from '../../support/index.js';
import { behindProxy, watchApp } from '../../support/watch-app.js';

function fail(): never {
  throw new Error('out of stock');
}

it('publishes only one copy of a failed message, however late the confirm is', async () => {
  const { rabbit, consumers, proxy, eventsOf, close } = await behindProxy({
    publish: { timeout: 100 },
    queues: { jobs: { retry: false } },
  });
  const broker = await observe();
  const patiently = { timeout: 20_000 };
  await rabbit.send('jobs', 'kept', patiently);
  await consumers.subscribe('jobs', () => (proxy.stall('toClient'), fail()));
  await expect
    .poll(() => eventsOf('consumer.warning'))
    .toMatchObject([{ reason: expect.stringContaining('not confirmed') }]);

  const tenDeadlinesLater = rabbit.send(unique('nowhere'), 0, { timeout: 1000 });
  await expect(tenDeadlinesLater).rejects.toMatchObject({ code: 'UNCONFIRMED' });
  proxy.heal();

  await expect.poll(() => eventsOf('message.parked')).toHaveLength(1);
  await close();
  expect([await broker.count(unique('jobs')), await broker.count(unique('jobs.dlq'))]).toEqual([0, 1]);
});

it('retries a message whose routing key is not UTF-8, and too long once it is decoded', async () => {
  const { consumers } = await watchApp({
    exchanges: { shop: { type: 'fanout' } },
    queues: { jobs: { bindings: [{ exchange: 'shop' }], retry: { delays: [20] } } },
  });
  const keys: string[] = [];
  await consumers.subscribe('jobs', (_, ctx) => {
    if (keys.push(ctx.routingKey) === 1) fail();
  });
  const foreign = await connect(brokerUrl);
  onTestFinished(() => foreign.close());
  const channel = await foreign.createConfirmChannel();
  const letters = 'k'.repeat(100);
  const { stream } = foreign.connection as unknown as { stream: Socket };
  const write = stream.write.bind(stream);
  stream.write = (frames: Buffer) => {
    const start = frames.indexOf(letters);
    return write(start < 0 ? frames : frames.fill(0xff, start, start + letters.length));
  };

  channel.publish(unique('shop'), `order.${letters}`, Buffer.from('1'));

  await expect.poll(() => keys).toEqual(['\uFFFD', '?'].map((char) => `order.${char.repeat(100)}`));
});
