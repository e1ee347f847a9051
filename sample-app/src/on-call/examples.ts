import { randomUUID } from 'node:crypto';
import { Injectable } from '@nestjs/common';
import { RabbitClient } from 'nestjs-warren';
import { Outbox } from 'nestjs-warren/outbox';
import { Pool } from 'pg';
import { OrderPaid, OrderPlaced, RefundRequested } from '../orders/order.contracts.js';
import { Refunds } from '../orders/refunds.js';
import { releaseCoupon } from '../shop.contracts.js';

const FAILING_REFUNDS = 12;

/** Gives each screen of the console something to show. It leaves the shop's own coupons and stock alone. */
@Injectable()
export class Examples {
  constructor(
    private readonly rabbit: RabbitClient,
    private readonly outbox: Outbox,
    private readonly pool: Pool,
    private readonly refunds: Refunds,
  ) {}

  /** Parks messages for two causes: an outage, after which a replay works, and payloads that need an edit. */
  async causeFailures(): Promise<void> {
    for (let index = 0; index < FAILING_REFUNDS; index++) {
      const orderId = randomUUID();
      this.refunds.simulateOutage(orderId);
      await this.rabbit.publish(
        RefundRequested,
        { orderId },
        { headers: { tenant: index % 3 ? 'north' : 'south' } },
      );
    }
    // Without the contract, nothing checks these payloads before they are sent.
    for (const misspelt of [{ order_id: randomUUID() }, { order_id: randomUUID() }])
      await this.rabbit.publish('coupon.event.exchange', RefundRequested.routingKey, misspelt);
  }

  /** Starts one saga that is paid and one that is not, and schedules two messages. */
  async placeOrders(): Promise<void> {
    await this.pool.query("INSERT INTO products VALUES ('poster', 1000) ON CONFLICT DO NOTHING");
    for (const isPaid of [true, false]) {
      const id = randomUUID();
      const couponId = `GIFT_${id.slice(0, 8)}`;
      await this.pool.query('INSERT INTO coupons VALUES ($1, 5)', [couponId]);
      await this.rabbit.publish(OrderPlaced, { id, couponId, productId: 'poster', quantity: 1 });
      if (isPaid) await this.rabbit.publish(OrderPaid, { orderId: id });

      const orderId = randomUUID();
      const options = { scheduleId: `release:${orderId}`, delay: isPaid ? '2h' : '3d' };
      await this.outbox.transaction((tx) =>
        this.outbox.publish(tx, releaseCoupon, { couponId, orderId }, options),
      );
    }
  }
}
