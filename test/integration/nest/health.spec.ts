import { Controller, Get } from '@nestjs/common';
import { HealthCheck, HealthCheckService, TerminusModule } from '@nestjs/terminus';
import { RabbitConsumers, RabbitHealthIndicator, RabbitModule, RabbitMonitor } from 'nestjs-warren';
import { expect, it, onTestFinished } from 'vitest';
import { startBroker } from '../../../tools/broker/launcher.js';
import { handlerOf } from '../../support/handler-provider.js';
import { brokerUrl, observe, startApp, startProxy, testConfig, unique } from '../../support/index.js';

@Controller('health')
class HealthController {
  constructor(
    private readonly health: HealthCheckService,
    private readonly rabbit: RabbitHealthIndicator,
  ) {}

  @Get()
  @HealthCheck()
  check() {
    return this.health.check([() => this.rabbit.isHealthy()]);
  }
}

async function start({ imports = [], providers, config }: NonNullable<Parameters<typeof startApp>[0]> = {}) {
  const started = await startApp({
    config: { queues: { orders: {} }, ...config },
    imports: [TerminusModule.forRoot({ logger: false }), ...imports],
    controllers: [HealthController],
    providers: providers ?? [handlerOf('orders', () => {})],
  });
  await started.app.listen(0, '127.0.0.1');
  const url = `${await started.app.getUrl()}/health`;
  async function probe() {
    const response = await fetch(url);
    const { details } = (await response.json()) as any;
    return { code: response.status, ...details.rabbitmq };
  }
  return { ...started, probe };
}

const down = (message: RegExp) => ({ code: 503, status: 'down', message: expect.stringMatching(message) });
const up = { code: 200, status: 'up' };

it('is up with its connections and consumers, down while the connection is lost, and up again', async () => {
  const proxy = await startProxy();
  const { probe } = await start({ config: { connection: { url: proxy.url } } });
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
  const { probe } = await start({ config: { connection: { url: proxy.url, waitForBroker: false } } });

  expect(await probe()).toMatchObject(down(/is connecting/));

  proxy.heal();
  await expect.poll(probe).toMatchObject({ ...up, consumers: [{ state: 'running' }] });
});

it('says that the login was refused, and keeps the password to itself', async () => {
  const url = Object.assign(new URL(brokerUrl), { username: unique('nobody'), password: 'planted' }).href;
  const { probe, logs } = await start({ config: { connection: { url, waitForBroker: false } } });

  await expect.poll(probe).toMatchObject(down(/password/));

  expect(JSON.stringify([await probe(), logs])).not.toContain('planted');
});

it('is down for a consumer that has died, naming its queue and connection, until its queue is back', async () => {
  const broker = await observe();
  const create = async () => (await broker.channel()).assertQueue(unique('invoices'));
  await create();
  const billing = testConfig({ queues: { invoices: { declare: false } } });
  const { probe } = await start({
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
  const { app, probe } = await start();

  await app.get(RabbitConsumers).pause('orders');

  expect(await probe()).toMatchObject({ ...up, consumers: [{ queue: 'orders', state: 'paused' }] });
});

it('is down while the broker blocks publishers, which is an event and a line, and up again', async () => {
  const broker = await startBroker();
  onTestFinished(() => broker.stop());
  const { app, rabbit, probe, logs } = await start({ config: { connection: { url: broker.url } } });
  const events: unknown[] = [];
  app.get(RabbitMonitor).events$.subscribe((event) => events.push(event));

  await broker.ctl('set_vm_memory_high_watermark', 'absolute', '1MB');
  // The broker tells only a connection that publishes.
  const publishAndProbe = () => rabbit.send('orders', 1, { timeout: 100 }).then(probe, probe);

  await expect
    .poll(publishAndProbe)
    .toMatchObject(down(/^The publisher connection of "default" is blocked \(low on memory\)$/));
  await broker.ctl('set_vm_memory_high_watermark', '0.9');
  await expect.poll(probe).toMatchObject(up);
  expect(events).toEqual([
    { type: 'connection.blocked', connection: 'default', role: 'publisher', reason: 'low on memory' },
    { type: 'connection.unblocked', connection: 'default', role: 'publisher' },
  ]);
  expect(logs.filter((line) => line.includes('The broker '))).toEqual([
    expect.stringMatching(/^warn: The broker blocks publishers: low on memory/),
    'log: The broker accepts publishes again Rabbit',
  ]);
}, 240_000);
