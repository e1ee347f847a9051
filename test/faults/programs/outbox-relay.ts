// An instance that only relays the outbox of the schema that it is given.
import 'reflect-metadata';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Pool } from 'pg';
import { RabbitClient, RabbitModule, RabbitMonitor } from '../../../src/index.js';
import { OutboxModule } from '../../../src/outbox/index.js';

const [connectionString, schema] = process.argv.slice(2);
const pool = new Pool({ connectionString });

class RelayModule {}
Module({
  imports: [
    RabbitModule.forRoot({ config: JSON.parse(process.env.CONFIG!) }),
    OutboxModule.forRoot({ pool, schema, pollInterval: '1h' }),
  ],
})(RelayModule);
const app = await NestFactory.createApplicationContext(RelayModule, { logger: false, abortOnError: false });
app.get(RabbitMonitor).events$.subscribe(({ type }) => console.log(type));
await app.get(RabbitClient).send('warm-up', 'opens the channel');
console.log('ready');
