import { once } from 'node:events';
import { Connection, type ConsumerHandler } from 'rabbitmq-client';
import type { Payload } from '../load.js';
import { type Library, PREFETCH, queueOptions, type Setup } from './library.js';

function connect({ url }: Setup): Connection {
  const { hostname, port } = new URL(url);
  return new Connection({ hostname, port: Number(port), noDelay: true });
}

function consume(setup: Setup, handler: ConsumerHandler): Promise<unknown> {
  const options = { queue: setup.queue, queueOptions: queueOptions(setup), qos: { prefetchCount: PREFETCH } };
  return once(connect(setup).createConsumer(options, handler), 'ready');
}

export const library: Library = {
  publisher(setup) {
    const publisher = connect(setup).createPublisher({ confirm: true });
    return Promise.resolve((payload) => publisher.send({ routingKey: setup.queue, durable: true }, payload));
  },

  consumer: (setup, handle) => consume(setup, ({ body }) => handle(body as Payload)),

  async caller(setup) {
    await consume(setup, ({ body }, reply) => reply(body));
    const client = connect(setup).createRPCClient();
    return async (payload) => (await client.send({ routingKey: setup.queue }, payload)).body as Payload;
  },
};
