import { Module, type INestMicroservice, type ModuleMetadata } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import type { MicroserviceOptions } from '@nestjs/microservices';
import type { QueueConfig } from 'nestjs-warren';
import {
  RabbitClientProxy,
  type RabbitClientProxyOptions,
  RabbitServer,
  type RabbitServerOptions,
} from 'nestjs-warren/microservice';
import { onTestFinished } from 'vitest';
import { captureLogs, testConfig } from './index.js';

/** Boots a microservice on any transport. It closes when the test ends. */
export async function bootMicroservice(
  metadata: ModuleMetadata,
  transport: MicroserviceOptions,
  beforeListen?: (app: INestMicroservice) => unknown,
) {
  @Module(metadata)
  class TestModule {}

  const { logs, logger } = captureLogs();
  const app = await NestFactory.createMicroservice(TestModule, { ...transport, logger, abortOnError: false });
  onTestFinished(() => app.close());
  await beforeListen?.(app);
  await app.listen();
  return { app, logs };
}

/** Creates a `RabbitServer` on the queue `cats`. By default it makes three attempts, with no delay between them. */
export function catsServer(cats: QueueConfig = {}, options: Partial<RabbitServerOptions> = {}) {
  const queues = { cats: { retry: { delays: [0, 0] }, ...cats } };
  return new RabbitServer({ queue: 'cats', ...options, config: testConfig({ ...options.config, queues }) });
}

export function serve(controller: any, cats?: QueueConfig, options?: Partial<RabbitServerOptions>) {
  return bootMicroservice({ controllers: [controller].flat() }, { strategy: catsServer(cats, options) });
}

export function proxyTo(options: RabbitClientProxyOptions) {
  const client = new RabbitClientProxy({ ...options, config: testConfig(options.config) });
  onTestFinished(() => client.close());
  return client;
}
