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

  /** Opens an order that holds the coupon, unless the coupon is taken. */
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

  /** Pays an unpaid order, which uses up its coupon. Any other order is returned as it is. */
  async pay(orderId: string): Promise<Order | undefined> {
    await this.pool.query(
      `WITH paid AS (UPDATE orders SET state = 'paid' WHERE id = $1 AND state = 'unpaid' RETURNING coupon_id)
       UPDATE coupons SET state = 'used' FROM paid WHERE id = coupon_id`,
      [orderId],
    );
    const { rows } = await this.pool.query<Order>(`SELECT ${ORDER} FROM orders WHERE id = $1`, [orderId]);
    return rows[0];
  }

  /** Cancels an unpaid order and frees its coupon. False for any other order. */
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
