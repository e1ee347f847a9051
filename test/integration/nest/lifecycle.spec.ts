import { Global, Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Server } from '@nestjs/microservices';
import { Test } from '@nestjs/testing';
import { RabbitClient, RabbitModule, RabbitMonitor, Subscribe } from 'nestjs-warren';
import { describe, expect, it, onTestFinished } from 'vitest';
import { deferred } from '../../../src/util/async.js';
import {
  bootApp,
  captureLogs,
  declared,
  observe,
  startApp,
  startProxy,
  testConfig,
  unique,
} from '../../support/index.js';
import { handlerOf } from '../../support/handler-provider.js';

const config = { queues: { orders: {} } };

const HOOKS = [
  'onModuleInit',
  'onApplicationBootstrap',
  'onModuleDestroy',
  'beforeApplicationShutdown',
  'onApplicationShutdown',
];

/** A provider in each place that Nest orders differently: a global module, a deep one, and the root. */
function everywhere(onHook: (hook: string, rabbit: RabbitClient, monitor: RabbitMonitor) => unknown) {
  const provider = {
    provide: 'HOOKS',
    inject: [RabbitClient, RabbitMonitor],
    useFactory: (rabbit: RabbitClient, monitor: RabbitMonitor) =>
      Object.fromEntries(HOOKS.map((hook) => [hook, () => onHook(hook, rabbit, monitor)])),
  };
  @Global()
  @Module({ providers: [provider] })
  class GlobalModule {}
  @Module({ providers: [provider] })
  class DeepModule {}
  @Module({ imports: [DeepModule] })
  class FeatureModule {}
  return { imports: [GlobalModule, FeatureModule], providers: [provider] };
}

describe('the order of start and stop', () => {
  it('lets every module publish to the topology, from its factory to its last hook', async () => {
    const { imports, providers } = everywhere((hook, rabbit) => rabbit.send('orders', hook));
    const early = {
      provide: 'EARLY',
      inject: [RabbitClient],
      useFactory: (rabbit: RabbitClient) => rabbit.send('orders', 'factory'),
    };
    const root = RabbitModule.forRoot({ config: testConfig(config) });

    const { close } = await bootApp({ imports: [...imports, root], providers: [...providers, early] });
    await close();

    const sent = await (await observe()).takeMany(unique('orders'), 16);
    expect(sent.map(({ json }) => json)).toEqual(['factory', ...HOOKS.flatMap((hook) => [hook, hook, hook])]);
  });

  it('has no consumer running during any hook of another module', async () => {
    const broker = await observe();
    const consumers: number[] = [];
    const { imports, providers } = everywhere(async () =>
      consumers.push(await broker.consumers(unique('orders'))),
    );

    const { close } = await startApp({
      config,
      imports,
      providers: [...providers, handlerOf('orders', () => {})],
    });
    expect(await broker.consumers(unique('orders'))).toBe(1);
    await close();

    expect(consumers).toEqual(Array(15).fill(0));
  });

  it('finishes and acks a running handler before any module closes its database', async () => {
    const steps: string[] = [];
    const [started, release] = [deferred(), deferred()];
    const { imports, providers } = everywhere((hook) => hook === 'onModuleDestroy' && steps.push('closed'));
    const handler = handlerOf('orders', async () => {
      started.resolve();
      await release.promise;
      steps.push('handled');
    });
    const { rabbit, close } = await startApp({ config, imports, providers: [...providers, handler] });
    const broker = await observe();
    await rabbit.send('orders', 1);
    await started.promise;

    const closed = close();
    await expect.poll(() => broker.consumers(unique('orders'))).toBe(0);
    release.resolve();
    await closed;

    expect(steps).toEqual(['handled', 'closed', 'closed', 'closed']);
    expect(await broker.count(unique('orders'))).toBe(0);
  });

  it('leaves no connection, and can be closed twice', async () => {
    const proxy = await startProxy();
    const { app } = await startApp({ config: { ...config, connection: { url: proxy.url } } });
    expect(proxy.connections()).toBe(2);

    await app.close();
    await app.close();

    await expect.poll(proxy.connections).toBe(0);
  });
});

describe('a failing start-up', () => {
  it('lists every problem of the configuration, features included, before it connects', async () => {
    const proxy = await startProxy();

    const start = startApp({
      config: { connection: { url: proxy.url }, queues: { good: {}, bad: { prefech: 1 } as object } },
      imports: [
        RabbitModule.forFeature({ config: { queues: { mail: { bindings: [{ exchange: 'nope' }] } } } }),
      ],
    });

    await expect(start).rejects.toMatchObject({
      code: 'INVALID_CONFIG',
      message: expect.stringMatching(/^(?=.*prefetch)(?=.*nope)/s),
    });
    expect(proxy.attempts()).toBe(0);
  });

  it('names the class and method of every handler that is wrong, before anything is declared', async () => {
    @Injectable()
    class OrderHandlers {
      @Subscribe('ordres')
      misspelt() {}
      @Subscribe('orders', { connection: 'billing' })
      elsewhere() {}
      @Subscribe('orders')
      first() {}
      @Subscribe('orders')
      second() {}
    }

    const error = await startApp({ config, providers: [OrderHandlers] }).catch((thrown) => thrown);

    expect(error.code).toBe('INVALID_CONFIG');
    expect(error.message.split('\n')).toEqual([
      expect.stringMatching(/OrderHandlers\.misspelt .*"ordres".* Did you mean "orders"/),
      expect.stringMatching(/OrderHandlers\.elsewhere .*"billing"/),
      expect.stringMatching(/OrderHandlers\.second .*OrderHandlers\.first/),
    ]);
    expect(declared()).toEqual({ queues: [], exchanges: [] });
  });

  it('closes every connection when one of them fails', async () => {
    const [good, dead] = [await startProxy(), await startProxy()];
    dead.refuse();

    const start = bootApp({
      imports: [
        RabbitModule.forRoot({ config: testConfig({ connection: { url: good.url } }) }),
        RabbitModule.forRoot({ name: 'b', config: { connection: { url: dead.url, connectTimeout: 500 } } }),
      ],
    });

    await expect(start).rejects.toMatchObject({ code: 'CONNECTION_FAILED' });
    expect(good.attempts()).toBe(2);
    await expect.poll(good.connections).toBe(0);
  });
});

describe('other kinds of app', () => {
  class Idle extends Server {
    listen(ready: () => void) {
      ready();
    }
    close() {}
    on() {}
    unwrap(): never {
      throw new Error('There is nothing to unwrap');
    }
  }

  it.each<[string, (root: any, logger: any) => Promise<{ close(): Promise<void> }>]>([
    ['an application context', (root, logger) => NestFactory.createApplicationContext(root, { logger })],
    [
      'a testing module',
      async (root, logger) => {
        const module = await Test.createTestingModule({ imports: [root] })
          .setLogger(logger)
          .compile();
        return module.init();
      },
    ],
    [
      'a microservice on another transport',
      async (root, logger) => {
        const app = await NestFactory.createMicroservice(root, { logger, strategy: new Idle() });
        await app.init();
        await app.listen();
        return app;
      },
    ],
  ])('%s runs each handler, and logs its consumers once', async (_, start) => {
    const seen: unknown[] = [];
    const { logs, logger } = captureLogs();
    @Module({
      imports: [RabbitModule.forRoot({ config: testConfig(config) })],
      providers: [handlerOf('orders', (payload) => seen.push(payload))],
    })
    class AppModule {}
    const app = await start(AppModule, logger);
    onTestFinished(() => app.close());

    await (await observe()).send(unique('orders'), 1);

    await expect.poll(() => seen).toEqual([1]);
    expect(logs.filter((line) => line.includes('Consuming'))).toHaveLength(1);
  });

  it('a testing module that is only compiled connects at its first publish, and consumes nothing', async () => {
    const proxy = await startProxy();
    const module = await Test.createTestingModule({
      imports: [RabbitModule.forRoot({ config: testConfig({ ...config, connection: { url: proxy.url } }) })],
      providers: [handlerOf('orders', () => {})],
    }).compile();
    onTestFinished(() => module.close());
    const broker = await observe();
    expect(proxy.attempts()).toBe(0);

    await module.get(RabbitClient).send('orders', 1);

    expect([await broker.count(unique('orders')), await broker.consumers(unique('orders'))]).toEqual([1, 0]);
  });
});
