import { Controller, type Type } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import {
  type ClientProxy,
  ClientProxyFactory,
  Ctx,
  EventPattern,
  MessagePattern,
  Payload as Data,
  type RmqContext,
  type RmqOptions,
  Transport,
} from '@nestjs/microservices';
import type { Channel, Message } from 'amqplib';
import { lastValueFrom } from 'rxjs';
import { moduleOf } from '../app.js';
import type { Payload } from '../load.js';
import { type Library, NEST_PATTERN, PREFETCH, queueOptions, type Setup } from './library.js';

function optionsOf(setup: Setup, more: RmqOptions['options']): RmqOptions {
  const { url, queue, noDelay } = setup;
  const socketOptions = noDelay ? { connectionOptions: { noDelay } } : undefined;
  return {
    transport: Transport.RMQ,
    options: { urls: [url], queue, queueOptions: queueOptions(setup), socketOptions, ...more },
  };
}

async function connect(setup: Setup, persistent: boolean): Promise<ClientProxy> {
  const client = ClientProxyFactory.create(optionsOf(setup, { persistent }));
  await client.connect();
  return client;
}

async function serve(setup: Setup, controller: Type): Promise<void> {
  const app = await NestFactory.createMicroservice(moduleOf({ controllers: [controller] }), {
    ...optionsOf(setup, { noAck: false, prefetchCount: PREFETCH }),
    logger: ['error'],
  });
  await app.listen();
}

function ack(context: RmqContext): void {
  (context.getChannelRef() as Channel).ack(context.getMessage() as Message);
}

export const library: Library = {
  async publisher(setup) {
    const client = await connect(setup, true);
    return (payload) => lastValueFrom(client.emit(NEST_PATTERN, payload), { defaultValue: undefined });
  },

  consumer(setup, handle) {
    @Controller()
    class Consumer {
      @EventPattern<string>(NEST_PATTERN)
      take(@Data() payload: Payload, @Ctx() context: RmqContext): void {
        handle(payload);
        ack(context);
      }
    }
    return serve(setup, Consumer);
  },

  async caller(setup) {
    @Controller()
    class Server {
      @MessagePattern(NEST_PATTERN)
      echo(@Data() payload: Payload, @Ctx() context: RmqContext): Payload {
        ack(context);
        return payload;
      }
    }
    await serve(setup, Server);
    const client = await connect(setup, false);
    return (payload) => lastValueFrom(client.send(NEST_PATTERN, payload));
  },
};
