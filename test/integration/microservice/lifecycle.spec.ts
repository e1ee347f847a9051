import { Controller, Get, Inject, Logger } from '@nestjs/common';
import { type ClientProxy, ClientsModule, EventPattern, MessagePattern } from '@nestjs/microservices';
import { RabbitClientProxy } from 'nestjs-warren/microservice';
import { lastValueFrom } from 'rxjs';
import { expect, it } from 'vitest';
import {
  bootApp,
  captureLogs,
  eventually,
  observe,
  startProxy,
  testConfig,
  unique,
} from '../../support/index.js';
import { bootMicroservice, catsServer, proxyTo, serve } from '../../support/microservices.js';

@Controller()
class Cats {
  @MessagePattern('greet')
  greet(name: string) {
    return `Hello, ${name}`;
  }
}

it('serves HTTP and RabbitMQ in one hybrid app, with a client from ClientsModule', async () => {
  @Controller()
  class Gateway {
    constructor(@Inject('CATS') private readonly cats: ClientProxy) {}

    @Get()
    get() {
      return this.cats.send('greet', 'Tom');
    }
  }
  const options = { config: testConfig(), queue: unique('cats') };
  const { app, close } = await bootApp({
    imports: [ClientsModule.register([{ name: 'CATS', customClass: RabbitClientProxy, options }])],
    controllers: [Gateway, Cats],
    beforeInit: (hybrid) => hybrid.connectMicroservice({ strategy: catsServer() }),
  });
  await app.startAllMicroservices();
  await app.listen(0, '127.0.0.1');
  const statuses: string[] = [];
  app.get<ClientProxy>('CATS').status.subscribe((status) => statuses.push(status));

  expect(await (await fetch(await app.getUrl())).text()).toBe('Hello, Tom');

  await close();
  expect(await (await observe()).consumers(unique('cats'))).toBe(0);
  expect(statuses).toEqual(['connected', 'disconnected']);
});

it('lets a running handler finish, and acks it, when it closes', async () => {
  let finish: (() => void) | undefined;
  @Controller()
  class Slow {
    @EventPattern<string>('nap')
    nap() {
      return new Promise<void>((resolve) => (finish = resolve));
    }
  }
  const { app } = await serve(Slow);
  const broker = await observe();
  await broker.send(unique('cats'), { pattern: 'nap', data: {} });
  await expect.poll(() => finish).toBeDefined();

  const closed = app.close();
  await expect.poll(() => broker.consumers(unique('cats'))).toBe(0);
  finish!();
  await closed;

  expect(await broker.count(unique('cats'))).toBe(0);
});

it('reports an outage through status and on(), and serves again after it', async () => {
  const proxy = await startProxy();
  const server = catsServer({}, { config: { connection: { url: proxy.url } } });
  const heard: string[] = [];
  server.status.subscribe((status) => heard.push(status));
  server.on('disconnect', () => {
    heard.push('listener');
    throw new Error('A careless listener');
  });
  await bootMicroservice({ controllers: [Cats] }, { strategy: server });

  proxy.cut();

  await expect.poll(() => heard).toEqual(['connected', 'disconnected', 'listener', 'connected']);
  expect(await lastValueFrom(proxyTo({ queue: unique('cats') }).send('greet', 'Kit'))).toBe('Hello, Kit');
});

it('fails to start on a queue that is not in the configuration, suggesting the closest name', async () => {
  await expect(serve(Cats, {}, { queue: 'catz' })).rejects.toMatchObject({
    code: 'INVALID_CONFIG',
    message: expect.stringContaining('Did you mean "cats"?'),
  });
});

it('refuses a server on an unknown exchange, and a client without a queue or exchange', () => {
  expect(() => catsServer({}, { exchange: 'pets' })).toThrow(
    'exchange "pets", which is not in the configuration',
  );
  expect(() => new RabbitClientProxy({ config: testConfig() })).toThrow('needs a queue or an exchange');
});

it("refuses a server without a queue, and options that are left over from Nest's transport", () => {
  const options = { config: testConfig(), queue: 'cats' };

  expect(() => catsServer({}, { queue: undefined })).toThrow('RabbitServer needs a queue');
  expect(() => catsServer({}, { noAck: false } as object)).toThrow('RabbitServer has no option "noAck"');
  expect(() => new RabbitClientProxy({ ...options, serializer: {} } as never)).toThrow(
    'RabbitClientProxy has no option "serializer"',
  );
  expect(() => new RabbitClientProxy({ ...options, middleware: [] as never })).toThrow('middleware must be');
});

it('fails an unroutable event, and logs that if nobody subscribed', async () => {
  const { logs, logger } = captureLogs();
  Logger.overrideLogger(logger);
  const client = proxyTo({ queue: unique('nowhere') });

  await expect(lastValueFrom(client.emit('lost', {}))).rejects.toMatchObject({ code: 'UNROUTABLE' });
  expect(logs).toEqual([]);
  client.emit('lost', {});

  await expect.poll(() => logs).toEqual([expect.stringMatching(/^error: An emit\(\) without a subscriber/)]);
});

it('sends the events that nobody awaited before it closes, and connects again after', async () => {
  const client = proxyTo({ queue: 'cats', config: { queues: { cats: {} } } });
  const broker = await observe();

  for (const name of ['Tom', 'Kit']) client.emit('born', name);
  await client.close();
  expect(await broker.count(unique('cats'))).toBe(2);
  await lastValueFrom(client.emit('born', 'Max'));

  const messages = await broker.takeMany(unique('cats'), 3);
  expect(messages.map(({ json }) => json.data)).toEqual(['Tom', 'Kit', 'Max']);
});

it('times a request out when nobody serves its queue', async () => {
  const client = proxyTo({ queue: 'cats', config: { queues: { cats: {} }, rpc: { timeout: 200 } } });

  // On a busy machine the first request may not be written in time.
  await expect
    .poll(() => lastValueFrom(client.send('greet', 'Tom')).catch(({ code }) => code))
    .toBe('RPC_TIMEOUT');
});

it('connects at a later call after the first has failed', async () => {
  const proxy = await startProxy();
  const connection = { url: proxy.url, connectTimeout: '1500ms' };
  const client = proxyTo({ queue: 'cats', config: { connection, queues: { cats: {} } } });
  proxy.refuse();
  await expect(lastValueFrom(client.emit('born', 'Tom'))).rejects.toMatchObject({
    code: 'CONNECTION_FAILED',
  });

  proxy.heal();
  await eventually(() => lastValueFrom(client.emit('born', 'Kit')));

  expect((await (await observe()).take(unique('cats'))).json.data).toBe('Kit');
});
