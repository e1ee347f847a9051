// This program runs in an installed app, as ESM or CommonJS. It consumes `jobs` until the payload "last", and prints
// the payloads.
import 'reflect-metadata';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { RabbitConsumers, RabbitModule } from 'nestjs-warren';

async function main() {
  class AppModule {}
  Module({ imports: [RabbitModule.forRoot({ config: JSON.parse(process.env.CONFIG!) })] })(AppModule);
  const app = await NestFactory.createApplicationContext(AppModule, { logger: false, abortOnError: false });
  const handled: unknown[] = [];
  await new Promise<void>((resolve, reject) => {
    setTimeout(() => reject(new Error(`Stuck after ${JSON.stringify(handled)}`)), 30_000).unref();
    const handle = (payload: unknown) => {
      handled.push(payload);
      if (payload === 'last') resolve();
    };
    app.get(RabbitConsumers).subscribe('jobs', handle).catch(reject);
  });
  await app.close();
  console.log(`handled: ${JSON.stringify(handled)}`);
}

void main();
