import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Injectable, Module } from '@nestjs/common';
import { ConfigModule, ConfigService } from '@nestjs/config';
import {
  getRabbitToken,
  InjectRabbit,
  RabbitAdmin,
  RabbitClient,
  RabbitConsumers,
  RabbitModule,
  type RabbitModuleAsyncOptions,
  RabbitMonitor,
  type RabbitOptionsFactory,
} from 'nestjs-warren';
import { describe, expect, it } from 'vitest';
import { bootApp, brokerUrl, declared, observe, startApp, testConfig, unique } from '../../support/index.js';
import { scratchFolder } from '../../support/processes.js';
import { handlerOf } from '../../support/handler-provider.js';

const options = () => ({ config: testConfig({ queues: { orders: {} } }) });

describe('forRootAsync', () => {
  @Injectable()
  class Options implements RabbitOptionsFactory {
    create() {
      return Promise.resolve(options());
    }
  }
  @Module({ providers: [Options], exports: [Options] })
  class OptionsModule {}

  it.each<[string, () => RabbitModuleAsyncOptions]>([
    ['useClass', () => ({ useClass: Options })],
    ['useExisting', () => ({ imports: [OptionsModule], useExisting: Options })],
    [
      'useFactory, with @nestjs/config',
      () => ({
        imports: [
          ConfigModule.forRoot({ ignoreEnvFile: true, load: [() => ({ rabbit: options().config })] }),
        ],
        inject: [ConfigService],
        useFactory: (settings: ConfigService) => ({ config: settings.getOrThrow('rabbit') }),
      }),
    ],
  ])('takes its options from %s', async (_, asyncOptions) => {
    const seen: unknown[] = [];
    const { rabbit } = await bootApp({
      imports: [RabbitModule.forRootAsync(asyncOptions())],
      providers: [handlerOf('orders', (payload) => seen.push(payload))],
    });

    await rabbit.send('orders', 'hello');

    await expect.poll(() => seen).toEqual(['hello']);
  });
});

describe('invalid options', () => {
  const from = (made: unknown) => RabbitModule.forRootAsync({ useFactory: () => made as never });

  it.each<[string, () => any[], RegExp]>([
    [
      'forRoot without options',
      () => [RabbitModule.forRoot(undefined as never)],
      /options must be an object/,
    ],
    ['a factory that returns nothing', () => [from(undefined)], /options must be an object/],
    [
      'forRootAsync without a source',
      () => [RabbitModule.forRootAsync({})],
      /useFactory, useClass or useExisting/,
    ],
    [
      'configuration beside config',
      () => [from({ ...options(), queues: {} })],
      /no option "queues".*under config/,
    ],
    ['a name from the factory', () => [from({ ...options(), name: 'b' })], /name next to useFactory/],
    ['an unknown enhancer', () => [from({ ...options(), globalEnhancers: ['guard'] })], /globalEnhancers/],
    ['enhancers that are no list', () => [from({ ...options(), globalEnhancers: true })], /globalEnhancers/],
    ['middleware as one list', () => [from({ ...options(), middleware: [() => {}] })], /middleware/],
    [
      'middleware that is no function',
      () => [from({ ...options(), middleware: { consume: [{}] } })],
      /middleware/,
    ],
    ['half a codec', () => [from({ ...options(), codecs: { 'a/b': { encode() {} } } })], /codecs/],
    ['one connection twice', () => [from(options()), from(options())], /imported twice/],
    [
      'a feature on an unknown connection',
      () => [from(options()), RabbitModule.forFeature({ connection: 'b', config: {} })],
      /forFeature uses the connection "b"/,
    ],
    [
      'configuration beside the config of a feature',
      () => [from(options()), RabbitModule.forFeature({ config: {}, queues: {} } as never)],
      /forFeature has no option "queues"/,
    ],
  ])('are refused: %s', async (_, imports, message) => {
    const start = async () => bootApp({ imports: imports() }).then(() => 'started');

    await expect(start()).rejects.toMatchObject({
      code: 'INVALID_CONFIG',
      message: expect.stringMatching(message),
    });
    expect(declared().queues).toEqual([]);
  });
});

it("declares each feature's topology with the root's exchanges and defaults", async () => {
  const file = join(await scratchFolder(), 'mail.yaml');
  await writeFile(
    file,
    `queues:\n  mail:\n    name: ${unique('mail')}\n    bindings: [{ exchange: events, routingKey: '#' }]\n`,
  );
  const audit = { name: unique('audit'), bindings: [{ exchange: 'events', routingKey: '#' }] };
  @Module({
    imports: [RabbitModule.forFeature({ file }), RabbitModule.forFeature({ config: { queues: { audit } } })],
    providers: [handlerOf('mail', () => Promise.reject(new Error('No server')))],
  })
  class FeatureModule {}
  const config = testConfig({ defaults: { retry: false }, exchanges: { events: {} } });
  const { rabbit } = await bootApp({
    imports: [FeatureModule, RabbitModule.forRootAsync({ useFactory: () => Promise.resolve({ config }) })],
  });
  const broker = await observe();

  await rabbit.publish('events', 'a', 1);

  expect((await broker.take(unique('audit'))).json).toBe(1);
  expect((await broker.take(unique('mail.dlq'))).headers['x-warren-attempts']).toBe(1);
});

it('keeps a named connection apart: its services, features and handlers', async () => {
  @Injectable()
  class Billing {
    @InjectRabbit('billing') readonly consumers!: RabbitConsumers;
    constructor(
      readonly shop: RabbitClient,
      @InjectRabbit('billing') readonly rabbit: RabbitClient,
      @InjectRabbit('billing') readonly admin: RabbitAdmin,
    ) {}
  }
  const seen: unknown[] = [];
  const orders = { name: unique('invoices') };
  const { app } = await startApp({
    config: { queues: { orders: {} } },
    imports: [
      RabbitModule.forRootAsync({ name: 'billing', useFactory: () => ({ config: testConfig() }) }),
      RabbitModule.forFeature({ connection: 'billing', config: { queues: { orders } } }),
    ],
    providers: [
      Billing,
      handlerOf('orders', (payload, ctx) => seen.push([payload, ctx.queue]), { connection: 'billing' }),
    ],
  });
  const billing = app.get(Billing);

  await billing.shop.send('orders', 'for the shop');
  await billing.rabbit.send('orders', 'for billing');

  await expect.poll(() => seen).toEqual([['for billing', unique('invoices')]]);
  expect(await app.get(RabbitAdmin).inspect('orders')).toEqual({ messages: 1, consumers: 0 });
  expect(await billing.admin.inspect('orders')).toEqual({ messages: 0, consumers: 1 });
  expect(billing.rabbit).toBe(app.get(getRabbitToken('billing')));
  expect(billing.consumers).toBe(app.get(getRabbitToken('billing', RabbitConsumers)));
  expect(app.get(RabbitMonitor).status().consumers).toMatchObject([
    { connection: 'billing', queue: 'orders' },
  ]);
});

it('runs two apps of the same classes in one process, independently', async () => {
  const seen: unknown[] = [];
  const providers = [handlerOf('orders', (payload, ctx) => seen.push([payload, ctx.queue]))];
  const start = (label: string) =>
    startApp({ config: { queues: { orders: { name: unique(label) } } }, providers });
  const [a, b] = [await start('a'), await start('b')];

  await a.rabbit.send('orders', 1);
  await expect.poll(() => seen).toHaveLength(1);
  await a.close();
  await b.rabbit.send('orders', 2);

  await expect
    .poll(() => seen)
    .toEqual([
      [1, unique('a')],
      [2, unique('b')],
    ]);
});

it('declares no parking queue for an app that only publishes', async () => {
  const { rabbit } = await bootApp({
    imports: [
      RabbitModule.forRoot({
        config: { connection: { url: brokerUrl }, queues: { orders: { name: unique('orders') } } },
      }),
    ],
  });

  await rabbit.send('orders', 1);

  expect(declared().queues).toEqual([unique('orders')]);
});
