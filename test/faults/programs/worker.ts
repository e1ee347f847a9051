// An app in a process of its own. It consumes the queue `jobs` of CONFIG and prints what it does.
import 'reflect-metadata';
import { writeSync } from 'node:fs';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { RabbitClient, RabbitConsumers, RabbitModule, type RabbitConfig } from '../../../src/index.js';
import { deferred } from '../../../src/message/waiting.js';

const config: RabbitConfig = JSON.parse(process.env.CONFIG!);
const say = (line: string) => writeSync(1, `${line}\n`);

class Database {
  onModuleDestroy() {
    say('database closed');
  }
}
class WorkerModule {}
Module({ imports: [RabbitModule.forRoot({ config })], providers: [Database] })(WorkerModule);

const released = deferred();
// Slow jobs run until this signal.
process.once('SIGUSR2', () => released.resolve());

const app = await NestFactory.createApplicationContext(WorkerModule, {
  logger: false,
  abortOnError: false,
}).catch((error: { code: string }) => void say(`failed with ${error.code}`));

if (app) {
  const rabbit = app.get(RabbitClient);
  app.enableShutdownHooks(['SIGTERM']);
  // Unlike Nest's hook, this does not end the process: only the lack of open handles can.
  process.once('SIGINT', async () => {
    const sent = rabbit
      .send('jobs', 'last words', { timeout: '1h' })
      .catch((error) => say(`send: ${error.code}`));
    await Promise.all([app.close(), app.close(), sent]);
    await app.close();
    say('closed');
  });

  await app.get(RabbitConsumers).subscribe<string>('jobs', async (job) => {
    say(`started ${job}`);
    if (job === 'poison') process.kill(process.pid, 'SIGKILL');
    if (job.startsWith('slow')) await released.promise;
    if (job === 'slow with receipt') await rabbit.send('receipts', job);
    say(`finished ${job}`);
  });
  say('ready');
}
