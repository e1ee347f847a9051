import { Injectable } from '@nestjs/common';
import { defineMessage, RabbitClient, Subscribe } from 'nestjs-warren';
import { z } from 'zod';
import { LimitedStore } from './limited-store.js';

const SaleOrder = z.object({ number: z.int().nonnegative(), item: z.string() });
export type SaleOrder = z.infer<typeof SaleOrder>;

const orderPlaced = defineMessage({
  exchange: 'sale.exchange',
  routingKey: 'order.placed',
  schema: SaleOrder,
});

@Injectable()
export class OrdersService {
  constructor(
    private readonly rabbit: RabbitClient,
    private readonly store: LimitedStore,
  ) {}

  /** Queues an order. It is safe once the broker confirms it, so the customer never waits for the database. */
  async accept(order: SaleOrder): Promise<void> {
    await this.rabbit.publish(orderPlaced, order);
  }

  /** Saves an order. The `rateLimit` in flash-sale.yaml limits how often this handler runs. */
  @Subscribe('sale.orders.queue', { message: orderPlaced })
  async save(order: SaleOrder): Promise<void> {
    await this.store.save(order.number);
  }
}
