// Makes <count> calls of one <kind> in one turn of the event loop, and prints how they ended.
// With --expose-gc it also prints the bytes that each call held at the end of that turn.
import 'reflect-metadata';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import type { StandardSchemaV1 } from '@standard-schema/spec';
import {
  defineRpc,
  type PublishMiddleware,
  RabbitClient,
  type RabbitError,
  RabbitModule,
} from '../../../src/index.js';
import { RabbitClientProxy } from '../../../src/microservice/index.js';
import { say } from './boot.js';

const [kind, count] = [process.argv[2]!, Number(process.argv[3])];
const config = JSON.parse(process.env.CONFIG!);

const slow: PublishMiddleware = async (_message, next) => {
  await Promise.resolve();
  await next();
};
const request: StandardSchemaV1 = {
  '~standard': { version: 1, vendor: 'test', validate: async (value) => ({ value }) },
};
const Job = defineRpc({ exchange: '', routingKey: 'jobs', request });

class ProgramModule {}
const middleware = { publish: kind === 'request' ? [slow] : [] };
Module({ imports: [RabbitModule.forRoot({ config, middleware })] })(ProgramModule);
const app = await NestFactory.createApplicationContext(ProgramModule, { logger: false });
const rabbit = app.get(RabbitClient);
const client = new RabbitClientProxy({ queue: 'jobs', config });

const ended = { notSent: 0, refused: 0, bytesEach: 0 };
function error({ code, message }: RabbitError) {
  if (code !== 'NOT_SENT') throw new Error(message);
  if (message.includes('the publish buffer has reached')) ended.refused++;
  if (++ended.notSent < count) return;
  say(JSON.stringify(ended));
  process.exit(0);
}

function heapInUse() {
  globalThis.gc?.();
  return process.memoryUsage().heapUsed;
}

const calls: Record<string, (id: number) => unknown> = {
  send: (id) => rabbit.send('jobs', { id }).catch(error),
  request: (id) => rabbit.request(Job, { id }).catch(error),
  stream: (id) => rabbit.stream('', 'jobs', { id }).subscribe({ error }),
  transaction: (id) => rabbit.transaction((tx) => tx.send('jobs', { id })).catch(error),
  emit: (id) => client.emit('job', { id }).subscribe({ error }),
};

const before = heapInUse();
if (kind === 'batch') {
  const batch = Array.from({ length: count }, (_, id) => ({ exchange: '', routingKey: 'jobs', payload: id }));
  rabbit.publishBatch(batch).catch(({ results = [] }: RabbitError) => {
    for (const result of results) if (result.status === 'failed') error(result.error);
  });
} else {
  for (let id = 0; id < count; id++) calls[kind]!(id);
}
ended.bytesEach = Math.round((heapInUse() - before) / count);
