import type { Options } from 'amqplib';
import type { QueueConfig } from 'nestjs-warren';
import { managed, testVhost, type TestVhost } from '../../support/test-vhost.js';

export const migrate = ['migrate', 'orders', '--yes', ...managed];

/** A queue `orders` that is `old` on the broker and `wanted` in the file, and is bound to `events` in both. */
export async function oldQueue(wanted: QueueConfig, old: Options.AssertQueue = {}) {
  const here = await testVhost({
    exchanges: { events: {} },
    queues: { orders: { bindings: [{ exchange: 'events', routingKey: 'order.*' }], ...wanted } },
  });
  const channel = await here.broker.channel();
  await channel.assertExchange('events', 'topic');
  await channel.assertQueue('orders', old);
  await channel.bindQueue('orders', 'events', 'order.*');
  return here;
}

/** Publishes numbers from `next` on, one at a time. The returned function stops it and resolves to the next number. */
export function keepPublishing({ broker }: TestVhost, next: number, exchange: string, ...keys: string[]) {
  const stop = new AbortController();
  const running = (async () => {
    while (!stop.signal.aborted) {
      await broker.publish(exchange, keys[next % keys.length]!, next++, { persistent: true });
      await new Promise((resolve) => setTimeout(resolve, 5));
    }
    return next;
  })();
  running.catch(() => {});
  return () => (stop.abort(), running);
}
