import {
  type INestApplicationContext,
  Logger,
  Module,
  type ModuleMetadata,
  type Provider,
  type Type,
} from '@nestjs/common';
import { NestFactory } from '@nestjs/core';

Logger.overrideLogger(['error']);

export function moduleOf(metadata: ModuleMetadata): Type {
  @Module(metadata)
  class BenchModule {}
  return BenchModule;
}

export function startApp(
  rabbitModule: NonNullable<ModuleMetadata['imports']>[number],
  providers: Provider[] = [],
): Promise<INestApplicationContext> {
  return NestFactory.createApplicationContext(moduleOf({ imports: [rabbitModule], providers }), {
    logger: ['error'],
    abortOnError: false,
  });
}
