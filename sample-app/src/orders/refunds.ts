import { Injectable, Logger } from '@nestjs/common';
import { Subscribe } from 'nestjs-warren';
import { Pool } from 'pg';
import { type Payment, RefundRequested } from './order.contracts.js';

/** Stands in for a payment provider. A call to another system belongs in a handler like this, outside the saga's steps. */
@Injectable()
export class Refunds {
  private readonly logger = new Logger(Refunds.name);

  constructor(private readonly pool: Pool) {}

  @Subscribe('refund.queue', { message: RefundRequested })
  async refund({ orderId }: Payment): Promise<void> {
    await this.pool.query('INSERT INTO refunds VALUES ($1) ON CONFLICT DO NOTHING', [orderId]);
    this.logger.log(`Refunded the late payment of order ${orderId}`);
  }

  async isRefunded(orderId: string): Promise<boolean> {
    return (await this.pool.query('SELECT FROM refunds WHERE order_id = $1', [orderId])).rowCount === 1;
  }
}
