// `npm start` runs this instead of the sample app's main.ts when no RabbitMQ is available.
import { Logger } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { MemoryBroker } from 'nestjs-warren/testing';
import { AppModule } from '../../sample-app/dist/app.module.js';
import { introduceConsole } from '../../sample-app/dist/on-call/on-call.module.js';

const imports = [AppModule, new MemoryBroker({ realTime: true }).asModule()];
const app = await NestFactory.create({ module: class InMemoryModule {}, imports });
app.enableShutdownHooks();
await app.listen(process.env.PORT ?? 3000, '127.0.0.1');
Logger.log(`Listening on ${await app.getUrl()} with a MemoryBroker`, 'Shop');
await introduceConsole(app);
