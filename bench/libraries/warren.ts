import type { Provider } from '@nestjs/common';
import { RabbitClient, RabbitModule, RpcHandler, Subscribe } from 'nestjs-warren';
import { startApp } from '../app.js';
import type { Payload } from '../load.js';
import { type Library, PREFETCH, type Setup } from './library.js';

async function start({ url, queue, type }: Setup, providers?: Provider[]): Promise<RabbitClient> {
  // `deadLetter: false` gives a quorum queue the same arguments as the queue that the other libraries use.
  const queues = { [queue]: { type, prefetch: PREFETCH, deadLetter: false as const } };
  const app = await startApp(RabbitModule.forRoot({ config: { connection: { url }, queues } }), providers);
  return app.get(RabbitClient);
}

export const library: Library = {
  async publisher(setup) {
    const rabbit = await start(setup);
    return (payload) => rabbit.send(setup.queue, payload);
  },

  consumer(setup, handle) {
    class Consumer {
      @Subscribe(setup.queue)
      take(payload: Payload): void {
        handle(payload);
      }
    }
    return start(setup, [Consumer]);
  },

  async caller(setup) {
    class Server {
      @RpcHandler(setup.queue)
      echo(payload: Payload): Payload {
        return payload;
      }
    }
    const rabbit = await start(setup, [Server]);
    return (payload) => rabbit.request('', setup.queue, payload);
  },
};
