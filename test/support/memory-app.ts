import type { ModuleMetadata } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import {
  RabbitAdmin,
  RabbitClient,
  RabbitConsumers,
  RabbitModule,
  RabbitMonitor,
  type RabbitConfig,
  type RabbitModuleOptions,
} from 'nestjs-warren';
import type { MemoryBroker } from 'nestjs-warren/testing';
import { onTestFinished } from 'vitest';

/** Starts a testing module, and closes it when the test ends. */
export async function boot(metadata: ModuleMetadata) {
  const app = await Test.createTestingModule(metadata).compile();
  app.useLogger(false);
  await app.init();
  let closing: Promise<void> | undefined;
  const close = () => (closing ??= app.close());
  onTestFinished(close);
  return { app, close };
}

export async function appOn(transport: MemoryBroker, config: RabbitConfig, more: RabbitModuleOptions = {}) {
  const { app, close } = await boot({ imports: [RabbitModule.forRoot({ transport, config, ...more })] });
  return {
    close,
    rabbit: app.get(RabbitClient),
    consumers: app.get(RabbitConsumers),
    admin: app.get(RabbitAdmin),
    monitor: app.get(RabbitMonitor),
  };
}

export function payloads(messages: { payload: unknown }[]) {
  return messages.map(({ payload }) => payload);
}

/** Returns a function that gives the milliseconds of virtual time since this call. */
export function stopwatch(broker: MemoryBroker) {
  const start = broker.now();
  return () => broker.now() - start;
}

/** Resolves to the outcome of a call and never rejects, so a test can await it after advancing the clock. */
export function codeOf(call: Promise<unknown>) {
  return call.then(
    () => 'ok',
    (error: { code: string }) => error.code,
  );
}
