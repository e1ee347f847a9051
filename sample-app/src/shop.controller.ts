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
import { RabbitClient } from 'nestjs-warren';
import { Outbox } from 'nestjs-warren/outbox';
import { checkCoupon, CouponRef, type Offer, releaseCoupon } from './shop.contracts.js';
import { ShopStore, type Coupon, type Order } from './shop.store.js';

@Controller()
export class ShopController {
  constructor(
    private readonly rabbit: RabbitClient,
    private readonly outbox: Outbox,
    private readonly store: ShopStore,
  ) {}

  @Post('orders')
  async placeOrder(@Body() { couponId }: CouponRef): Promise<Order & Offer> {
    const offer = await this.askForOffer(couponId);
    // The lock and the message that will release it commit together, so no crash can leave a coupon locked.
    return this.outbox.transaction(async (tx) => {
      const order = await this.store.lock(tx, couponId);
      if (!order) throw new ConflictException('The coupon is taken');
      await this.outbox.publish(tx, releaseCoupon, { couponId, orderId: order.id });
      return { ...order, ...offer };
    });
  }

  @Post('orders/:id/pay')
  @HttpCode(200)
  async pay(@Param('id', ParseUUIDPipe) id: string): Promise<Order> {
    const order = await this.store.pay(id);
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

  private async askForOffer(couponId: string): Promise<Offer> {
    try {
      return await this.rabbit.request(checkCoupon, { couponId });
    } catch (error) {
      if (checkCoupon.isError(error, 'COUPON_UNKNOWN')) throw new NotFoundException(error.message);
      throw error; // RabbitExceptionFilter answers with 502, 503 or 504.
    }
  }
}
