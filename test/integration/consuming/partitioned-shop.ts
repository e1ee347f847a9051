import type { QueueConfig } from 'nestjs-warren';
import { partitionHeaders, partitionOf } from '../../../src/message/partition-key.js';
import { numbers } from '../../support/watch-app.js';
import type { Client } from '../transport/both-brokers.js';

export const shop = (orders: QueueConfig) => ({
  exchanges: { shop: {} },
  queues: { orders: { bindings: [{ exchange: 'shop', routingKey: 'order.#' }], ...orders } },
});
export const partition = (index: number, count: number) => `orders.warren-partition.${index}-of-${count}`;
export const statusOf = (app: Client) => app.runtime.consumers.status()[0]!;

/** The nth key that belongs to this partition. */
export function keyIn(index: number, count: number, nth = 0) {
  const keys = numbers(2000).filter((key) => partitionOf(partitionHeaders(key), count) === index);
  return String(keys[nth]);
}
