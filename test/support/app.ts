import { Module, type INestApplication, type ModuleMetadata } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { RabbitClient, RabbitModule, type RabbitConfig, type RabbitModuleOptions } from 'nestjs-warren';
import { onTestFinished } from 'vitest';
import { brokerUrl } from './broker-url.js';
import { captureLogs } from './logs.js';
import { testPrefix, unique } from './names.js';

interface AppOptions extends Omit<ModuleMetadata, 'exports'> {
  /** Runs before `app.init()`, so it can call `useGlobalPipes` and similar methods. */
  beforeInit?: (app: INestApplication) => unknown;
}

/**
 * Adds the broker's URL and the test's `prefix`, and names each exchange and queue `unique(key)` unless it has a
 * `name`. App code then refers to `'orders'`, and an observer to `unique('orders')`.
 */
export function testConfig(config: RabbitConfig = {}): RabbitConfig {
  const { url, urls, host } = config.connection ?? {};
  return {
    prefix: testPrefix(),
    ...config,
    connection: (url ?? urls ?? host) ? config.connection : { url: brokerUrl, ...config.connection },
    ...(config.exchanges && { exchanges: named(config.exchanges) }),
    ...(config.queues && { queues: named(config.queues) }),
  };
}

function named<T>(entries: Record<string, T>): Record<string, T> {
  return Object.fromEntries(
    Object.entries(entries).map(([key, value]) => [
      key,
      key.startsWith('amq.') ? value : { name: unique(key), ...value },
    ]),
  );
}

/** Boots a Nest app on `RabbitModule.forRoot`, with `testConfig` applied. It closes when the test ends. */
export async function startApp(options: AppOptions & RabbitModuleOptions = {}) {
  const { imports = [], providers, controllers, beforeInit, config, ...rootOptions } = options;
  const root = RabbitModule.forRoot({ ...rootOptions, config: testConfig(config) });
  return bootApp({ imports: [root, ...imports], providers, controllers, beforeInit });
}

/** Like `startApp`, for a test that imports `RabbitModule` itself, for example with `forRootAsync`. */
export async function bootApp({ beforeInit, ...metadata }: AppOptions) {
  @Module(metadata)
  class TestModule {}

  const { logs, logger } = captureLogs();
  const app = await NestFactory.create(TestModule, {
    logger,
    abortOnError: false,
    forceCloseConnections: true,
  });
  let closing: Promise<void> | undefined;
  const close = () => (closing ??= app.close());
  // After a failed start, `close` rejects with that same failure, which the test has already seen.
  let started = false;
  onTestFinished(() => (started ? close() : close().catch(() => {})));
  await beforeInit?.(app);
  await app.init();
  started = true;
  return {
    app,
    logs,
    close,
    get rabbit() {
      return app.get(RabbitClient);
    },
  };
}
