import { RabbitConsumers, RabbitModule } from 'nestjs-warren';
import { expect, it } from 'vitest';
import { handlerOf } from '../../support/handler-provider.js';
import { down, startHealthApp, up } from '../../support/health-app.js';
import { brokerUrl, observe, startProxy, testConfig, unique } from '../../support/index.js';

it('is up with its connections and consumers, down while the connection is lost, and up again', async () => {
  const proxy = await startProxy();
  const { probe } = await startHealthApp({ config: { connection: { url: proxy.url } } });
  const node = new URL(proxy.url).host;
  expect(await probe()).toMatchObject({
    ...up,
    connections: [
      { connection: 'default', role: 'publisher', state: 'up', node },
      { connection: 'default', role: 'consumer', state: 'up', node },
    ],
    consumers: [{ connection: 'default', queue: 'orders', state: 'running', running: 0, waiting: 0 }],
  });

  proxy.refuse();
  proxy.cut();

  await expect
    .poll(probe)
    .toMatchObject(down(/publisher connection of "default" is down.*"orders".* is recovering/));
  proxy.heal();
  await expect.poll(probe).toMatchObject(up);
});

it('boots down under waitForBroker: false, and comes up with the broker', async () => {
  const proxy = await startProxy();
  proxy.refuse();
  const { probe } = await startHealthApp({
    config: { connection: { url: proxy.url, waitForBroker: false } },
  });

  expect(await probe()).toMatchObject(down(/is connecting/));

  proxy.heal();
  await expect.poll(probe).toMatchObject({ ...up, consumers: [{ state: 'running' }] });
});

it('says that the login was refused, and does not reveal the password', async () => {
  const url = Object.assign(new URL(brokerUrl), { username: unique('nobody'), password: 'planted' }).href;
  const { probe, logs } = await startHealthApp({ config: { connection: { url, waitForBroker: false } } });

  await expect.poll(probe).toMatchObject(down(/password/));

  expect(JSON.stringify([await probe(), logs])).not.toContain('planted');
});

it('is down for a consumer that has died, naming its queue and connection, until its queue is back', async () => {
  const broker = await observe();
  const create = async () => (await broker.channel()).assertQueue(unique('invoices'));
  await create();
  const billing = testConfig({ queues: { invoices: { declare: false } } });
  const { probe } = await startHealthApp({
    imports: [RabbitModule.forRoot({ name: 'billing', config: billing })],
    providers: [handlerOf('invoices', () => {}, { connection: 'billing' })],
  });

  await broker.deleteQueue(unique('invoices'));

  await expect
    .poll(probe)
    .toMatchObject(down(/^The consumer of queue "invoices" on "billing" is recovering \(.+\)$/));
  await create();
  await expect.poll(probe).toMatchObject(up);
});

it('reports a paused consumer, and stays up', async () => {
  const { app, probe } = await startHealthApp();

  await app.get(RabbitConsumers).pause('orders');

  expect(await probe()).toMatchObject({ ...up, consumers: [{ queue: 'orders', state: 'paused' }] });
});
