import { Injectable, Logger } from '@nestjs/common';
import { Subscribe } from 'nestjs-warren';
import { Pool } from 'pg';
import { type Payment, RefundRequested } from './order.contracts.js';

/** The first attempt, and the one retry that rabbit.yaml gives refund.queue. */
const ATTEMPTS = 2;

/** Stands in for a payment provider. A call to another system belongs in a handler like this, outside the saga's steps. */
@Injectable()
export class Refunds {
  private readonly logger = new Logger(Refunds.name);
  private readonly failuresLeft = new Map<string, number>();

  constructor(private readonly pool: Pool) {}

  @Subscribe('refund.queue', { message: RefundRequested })
  async refund({ orderId }: Payment): Promise<void> {
    this.failDuringOutage(orderId);
    await this.pool.query('INSERT INTO refunds VALUES ($1) ON CONFLICT DO NOTHING', [orderId]);
    this.logger.log(`Refunded the late payment of order ${orderId}`);
  }

  async isRefunded(orderId: string): Promise<boolean> {
    return (await this.pool.query('SELECT FROM refunds WHERE order_id = $1', [orderId])).rowCount === 1;
  }

  /** Makes every attempt at this order's refund fail, until its message is parked. A replay then works. */
  simulateOutage(orderId: string): void {
    this.failuresLeft.set(orderId, ATTEMPTS);
  }

  private failDuringOutage(orderId: string): void {
    const left = this.failuresLeft.get(orderId);
    if (!left) return void this.failuresLeft.delete(orderId);
    this.failuresLeft.set(orderId, left - 1);
    throw new Error(`The payment provider did not refund order ${orderId}`, {
      cause: new Error('Service unavailable'),
    });
  }
}
