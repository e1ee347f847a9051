import { Injectable } from '@nestjs/common';
import { Pool, type PoolClient } from 'pg';
import type { Order } from './order.contracts.js';

export interface Product {
  id: string;
  stock: number;
}

/** The coupons and the stock. The saga calls each change once, so no statement needs to be safe to repeat. */
@Injectable()
export class Inventory {
  constructor(private readonly pool: Pool) {}

  async findProduct(productId: string): Promise<Product | undefined> {
    return (await this.pool.query<Product>('SELECT id, stock FROM products WHERE id = $1', [productId]))
      .rows[0];
  }

  /** Returns false if the coupon is unknown or taken. */
  async lockCoupon(tx: PoolClient, { id, couponId }: Order): Promise<boolean> {
    const lock = "UPDATE coupons SET state = 'locked', order_id = $1 WHERE id = $2 AND state = 'available'";
    return (await tx.query(lock, [id, couponId])).rowCount === 1;
  }

  async useCoupon(tx: PoolClient, { couponId }: Order): Promise<void> {
    await tx.query("UPDATE coupons SET state = 'used' WHERE id = $1", [couponId]);
  }

  async releaseCoupon(tx: PoolClient, { couponId }: Order): Promise<void> {
    await tx.query("UPDATE coupons SET state = 'available', order_id = NULL WHERE id = $1", [couponId]);
  }

  /** Returns false if too few are in stock. */
  async takeStock(tx: PoolClient, { productId, quantity }: Order): Promise<boolean> {
    const take = 'UPDATE products SET stock = stock - $2 WHERE id = $1 AND stock >= $2';
    return (await tx.query(take, [productId, quantity])).rowCount === 1;
  }

  async returnStock(tx: PoolClient, { productId, quantity }: Order): Promise<void> {
    await tx.query('UPDATE products SET stock = stock + $2 WHERE id = $1', [productId, quantity]);
  }
}
