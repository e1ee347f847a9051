import {
  Body,
  ConflictException,
  Controller,
  Get,
  HttpCode,
  NotFoundException,
  Param,
  ParseUUIDPipe,
  Post,
} from '@nestjs/common';
import { type Duration, RabbitClient } from 'nestjs-warren';
import { Outbox } from 'nestjs-warren/outbox';
import type { PoolClient } from 'pg';
import {
  checkCoupon,
  type CouponLock,
  CouponRef,
  type Offer,
  releaseCoupon,
  releaseCouponLater,
} from './shop.contracts.js';
import { ShopStore, type Coupon, type Order } from './shop.store.js';

const releaseOf = (orderId: string): string => `release:${orderId}`;

/** Orders of a coupon alone. They have one deadline and one thing to undo, so they need no saga. */
@Controller()
export class ShopController {
  private readonly timeToPay = (process.env.COUPON_TTL || '15s') as Duration;

  constructor(
    private readonly rabbit: RabbitClient,
    private readonly outbox: Outbox,
    private readonly store: ShopStore,
  ) {}

  /** The release waits in PostgreSQL under a `scheduleId`, so that the payment can cancel it. */
  @Post('coupon-orders')
  placeOrder(@Body() { couponId }: CouponRef): Promise<Order & Offer> {
    return this.lockCoupon(couponId, (tx, lock) =>
      this.outbox.publish(tx, releaseCoupon, lock, {
        delay: this.timeToPay,
        scheduleId: releaseOf(lock.orderId),
      }),
    );
  }

  /** The release waits in the broker. It cannot be cancelled, so it also arrives for an order that was paid. */
  @Post('coupon-orders/with-delay-queue')
  placeOrderWithDelayQueue(@Body() { couponId }: CouponRef): Promise<Order & Offer> {
    return this.lockCoupon(couponId, (tx, lock) => this.outbox.publish(tx, releaseCouponLater, lock));
  }

  @Post('coupon-orders/:id/pay')
  @HttpCode(200)
  async pay(@Param('id', ParseUUIDPipe) id: string): Promise<Order> {
    const order = await this.outbox.transaction(async (tx) => {
      const found = await this.store.pay(tx, id);
      // If the release is already on its way, it will find the order paid.
      if (found?.state === 'paid') await this.outbox.cancel(tx, releaseOf(found.id));
      return found;
    });
    if (!order) throw new NotFoundException('There is no such order');
    if (order.state === 'cancelled') throw new ConflictException('The order was not paid in time');
    return order;
  }

  @Get('coupons/:couponId')
  async showCoupon(@Param() { couponId }: CouponRef): Promise<Coupon> {
    const coupon = await this.store.findCoupon(couponId);
    if (!coupon) throw new NotFoundException('There is no such coupon');
    return coupon;
  }

  /** The lock and the message that will release it commit together, so no crash can leave a coupon locked. */
  private async lockCoupon(
    couponId: string,
    writeRelease: (tx: PoolClient, lock: CouponLock) => Promise<unknown>,
  ): Promise<Order & Offer> {
    const offer = await this.askForOffer(couponId);
    return this.outbox.transaction(async (tx) => {
      const order = await this.store.lock(tx, couponId);
      if (!order) throw new ConflictException('The coupon is taken');
      await writeRelease(tx, { couponId, orderId: order.id });
      return { ...order, ...offer };
    });
  }

  private async askForOffer(couponId: string): Promise<Offer> {
    try {
      return await this.rabbit.request(checkCoupon, { couponId });
    } catch (error) {
      if (checkCoupon.isError(error, 'COUPON_UNKNOWN')) throw new NotFoundException(error.message);
      throw error; // RabbitExceptionFilter answers with 502, 503 or 504.
    }
  }
}
