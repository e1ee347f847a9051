import {
  Body,
  ConflictException,
  Controller,
  Get,
  HttpCode,
  NotFoundException,
  Param,
  Post,
} from '@nestjs/common';
import { RabbitClient, RpcError } from 'nestjs-warren';
import { CouponDto, type CouponLockDto, type Offer } from './shop.dto.js';
import { ShopStore, type Coupon, type Order } from './shop.store.js';

const EXCHANGE = 'coupon.event.exchange';

@Controller()
export class ShopController {
  constructor(
    private readonly rabbit: RabbitClient,
    private readonly store: ShopStore,
  ) {}

  @Post('orders')
  async placeOrder(@Body() { couponId }: CouponDto): Promise<Order & Offer> {
    const offer = await this.askForOffer(couponId);
    const order = await this.store.lock(couponId);
    if (!order) throw new ConflictException('The coupon is taken');

    const lock: CouponLockDto = { couponId, orderId: order.id };
    try {
      // Once this resolves the broker holds the message, and hands it on when the time to pay is over.
      await this.rabbit.publish(EXCHANGE, 'coupon.release.delay.routing.key', lock);
    } catch (error) {
      await this.store.release(couponId, order.id); // Nothing else may ever free it.
      throw error;
    }
    return { ...order, ...offer };
  }

  @Post('orders/:id/pay')
  @HttpCode(200)
  async pay(@Param('id') id: string): Promise<Order> {
    const order = await this.store.pay(id);
    if (!order) throw new NotFoundException('There is no such order');
    if (order.state === 'cancelled') throw new ConflictException('The order was not paid in time');
    return order;
  }

  @Get('coupons/:id')
  async showCoupon(@Param('id') id: string): Promise<Coupon> {
    const coupon = await this.store.findCoupon(id);
    if (!coupon) throw new NotFoundException('There is no such coupon');
    return coupon;
  }

  private async askForOffer(couponId: string): Promise<Offer> {
    try {
      return await this.rabbit.request<Offer>(EXCHANGE, 'coupon.check', { couponId });
    } catch (error) {
      if (error instanceof RpcError && error.code === 'COUPON_UNKNOWN')
        throw new NotFoundException(error.message);
      throw error;
    }
  }
}
