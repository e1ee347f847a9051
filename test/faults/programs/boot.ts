import 'reflect-metadata';
import { writeSync } from 'node:fs';
import { Module, type INestApplicationContext, type Provider } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { RabbitModule } from '../../../src/index.js';

/** Synchronous, so that a line is not lost when the process is killed right after it. */
export const say = (line: string) => writeSync(1, `${line}\n`);

/** Boots an app on the configuration in the variable CONFIG. */
export function boot(providers: Provider[] = []): Promise<INestApplicationContext> {
  class ProgramModule {}
  const config = JSON.parse(process.env.CONFIG!);
  Module({ imports: [RabbitModule.forRoot({ config })], providers })(ProgramModule);
  return NestFactory.createApplicationContext(ProgramModule, { logger: false, abortOnError: false });
}
