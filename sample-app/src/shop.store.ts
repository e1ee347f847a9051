import { Injectable } from '@nestjs/common';
import { Pool, type PoolClient } from 'pg';

export interface Coupon {
  id: string;
  percentOff: number;
  state: 'available' | 'locked' | 'used';
  /** The order that locked or used it. */
  orderId: string | null;
}

export interface Order {
  id: string;
  couponId: string;
  state: 'unpaid' | 'paid' | 'cancelled';
}

const ORDER = 'id, coupon_id AS "couponId", state';

@Injectable()
export class ShopStore {
  constructor(private readonly pool: Pool) {}

  async findCoupon(couponId: string): Promise<Coupon | undefined> {
    const { rows } = await this.pool.query<Coupon>(
      'SELECT id, percent_off AS "percentOff", state, order_id AS "orderId" FROM coupons WHERE id = $1',
      [couponId],
    );
    return rows[0];
  }

  /** Creates an order and locks the coupon for it. Returns undefined if the coupon is not available. */
  async lock(tx: PoolClient, couponId: string): Promise<Order | undefined> {
    const { rows } = await tx.query<Order>(
      `WITH locked AS (
         UPDATE coupons SET state = 'locked', order_id = gen_random_uuid()
         WHERE id = $1 AND state = 'available' RETURNING order_id, id)
       INSERT INTO orders (id, coupon_id) SELECT order_id, id FROM locked RETURNING ${ORDER}`,
      [couponId],
    );
    return rows[0];
  }

  /** Marks an unpaid order as paid and its coupon as used. A paid or cancelled order is returned unchanged. */
  async pay(tx: PoolClient, orderId: string): Promise<Order | undefined> {
    await tx.query(
      `WITH paid AS (UPDATE orders SET state = 'paid' WHERE id = $1 AND state = 'unpaid' RETURNING coupon_id)
       UPDATE coupons SET state = 'used' FROM paid WHERE id = coupon_id`,
      [orderId],
    );
    const { rows } = await tx.query<Order>(`SELECT ${ORDER} FROM orders WHERE id = $1`, [orderId]);
    return rows[0];
  }

  /** Cancels an unpaid order and frees its coupon. Returns false if the order is not unpaid. */
  async release(tx: PoolClient, orderId: string): Promise<boolean> {
    const { rowCount } = await tx.query(
      `WITH cancelled AS (
         UPDATE orders SET state = 'cancelled' WHERE id = $1 AND state = 'unpaid' RETURNING coupon_id)
       UPDATE coupons SET state = 'available', order_id = NULL FROM cancelled WHERE id = coupon_id`,
      [orderId],
    );
    return rowCount === 1;
  }
}
