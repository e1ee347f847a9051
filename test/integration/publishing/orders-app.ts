import type { RabbitConfig, RabbitModuleOptions } from 'nestjs-warren';
import { expect } from 'vitest';
import { eventually, observe, startApp, startProxy, unique } from '../../support/index.js';

/** An app with the exchange `events`, whose keys `order.*` reach `orders`, and a queue `full` that refuses all. */
export async function startShop(config: RabbitConfig = {}, options: RabbitModuleOptions = {}) {
  const app = await startApp({
    ...options,
    config: {
      // A first delay declares several quorum queues, which is slow on a busy machine.
      publish: { timeout: '50s' },
      ...config,
      exchanges: { events: {}, ...config.exchanges },
      queues: {
        orders: { bindings: [{ exchange: 'events', routingKey: 'order.*' }] },
        full: { maxLength: 0, overflow: 'reject-publish' },
        ...config.queues,
      },
    },
  });
  const broker = await observe();

  /** Removes and gives the payloads that are in `orders` now. */
  async function received() {
    const orders = unique('orders');
    return (await broker.takeMany(orders, await broker.count(orders))).map(({ json }) => json);
  }

  return { ...app, broker, received };
}

/** The same behind a proxy, with its publishing channel open and `orders` empty. */
export async function startShopBehindProxy(config: RabbitConfig = {}) {
  const proxy = await startProxy();
  const shop = await startShop({ ...config, connection: { url: proxy.url } });
  await shop.rabbit.send('orders', 'warm-up');
  await shop.received();

  async function goDown() {
    const attempts = proxy.attempts();
    proxy.refuse();
    proxy.cut();
    await eventually(() => expect(proxy.attempts()).toBeGreaterThan(attempts + 1));
  }

  return { ...shop, proxy, goDown };
}
