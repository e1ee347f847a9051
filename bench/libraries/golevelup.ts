import { AmqpConnection, RabbitMQModule, RabbitRPC, RabbitSubscribe } from '@golevelup/nestjs-rabbitmq';
import type { Provider } from '@nestjs/common';
import { startApp } from '../app.js';
import type { Payload } from '../load.js';
import { type Library, PREFETCH, queueOptions, type Setup } from './library.js';

async function start({ url, noDelay }: Setup, providers?: Provider[]): Promise<AmqpConnection> {
  const rabbitModule = RabbitMQModule.forRoot({
    uri: url,
    prefetchCount: PREFETCH,
    connectionInitOptions: { timeout: 30_000 },
    connectionManagerOptions: noDelay ? { connectionOptions: { noDelay } } : {},
  });
  return (await startApp(rabbitModule, providers)).get(AmqpConnection);
}

export const library: Library = {
  async publisher(setup) {
    const connection = await start(setup);
    return (payload) => connection.publish('', setup.queue, payload, { persistent: true });
  },

  consumer(setup, handle) {
    class Consumer {
      @RabbitSubscribe({ queue: setup.queue, queueOptions: queueOptions(setup) })
      take(payload: Payload): void {
        handle(payload);
      }
    }
    return start(setup, [Consumer]);
  },

  async caller(setup) {
    class Server {
      @RabbitRPC({ queue: setup.queue, routingKey: setup.queue, queueOptions: queueOptions(setup) })
      echo(payload: Payload): Payload {
        return payload;
      }
    }
    const connection = await start(setup, [Server]);
    return (payload) => connection.request({ exchange: '', routingKey: setup.queue, payload });
  },
};
