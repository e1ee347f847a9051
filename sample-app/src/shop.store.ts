import { randomUUID } from 'node:crypto';
import { Injectable } from '@nestjs/common';

export interface Coupon {
  id: string;
  percentOff: number;
  state: 'available' | 'locked' | 'used';
  /** The order that locked or used it. */
  orderId?: string;
}

export interface Order {
  id: string;
  couponId: string;
  state: 'unpaid' | 'paid' | 'cancelled';
}

/** Stands in for a database, where each method would be one transaction. */
@Injectable()
export class ShopStore {
  private readonly orders = new Map<string, Order>();
  private readonly coupons = new Map<string, Coupon>(
    [10, 20, 30].map((off) => [`SAVE${off}`, { id: `SAVE${off}`, percentOff: off, state: 'available' }]),
  );

  async findCoupon(couponId: string): Promise<Coupon | undefined> {
    return this.coupons.get(couponId);
  }

  /** Opens an order that holds the coupon, unless the coupon is taken. */
  async lock(couponId: string): Promise<Order | undefined> {
    const coupon = this.coupons.get(couponId);
    if (coupon?.state !== 'available') return undefined;
    const order: Order = { id: randomUUID(), couponId, state: 'unpaid' };
    this.orders.set(order.id, order);
    this.coupons.set(couponId, { ...coupon, state: 'locked', orderId: order.id });
    return order;
  }

  /** Pays an unpaid order, which uses up its coupon. Any other order is returned as it is. */
  async pay(orderId: string): Promise<Order | undefined> {
    const order = this.orders.get(orderId);
    if (order?.state === 'unpaid') {
      order.state = 'paid';
      this.coupons.get(order.couponId)!.state = 'used';
    }
    return order;
  }

  /**
   * Cancels the order and frees its coupon, only if that very order still holds the lock. A message can
   * arrive twice: the second one finds no such lock, even when a later order has taken the coupon.
   */
  async release(couponId: string, orderId: string): Promise<boolean> {
    const coupon = this.coupons.get(couponId);
    if (coupon?.state !== 'locked' || coupon.orderId !== orderId) return false;
    this.orders.get(orderId)!.state = 'cancelled';
    this.coupons.set(couponId, { ...coupon, state: 'available', orderId: undefined });
    return true;
  }
}
