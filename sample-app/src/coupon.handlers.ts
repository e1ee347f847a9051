import { Injectable, Logger } from '@nestjs/common';
import { Ctx, Payload } from '@nestjs/microservices';
import { RabbitContext, RpcError, RpcHandler, Subscribe } from 'nestjs-warren';
import { CouponDto, CouponLockDto, type Offer } from './shop.dto.js';
import { ShopStore } from './shop.store.js';

@Injectable()
export class CouponHandlers {
  private readonly logger = new Logger(CouponHandlers.name);

  constructor(private readonly store: ShopStore) {}

  /** Runs when the time to pay is over. If it throws, it is retried as rabbit.yaml says, then parked. */
  @Subscribe('coupon.release.queue', { ack: 'manual' })
  async release(@Payload() lock: CouponLockDto, @Ctx() ctx: RabbitContext): Promise<void> {
    const released = await this.store.release(lock.couponId, lock.orderId);
    ctx.ack();
    if (released) this.logger.log(`Released ${lock.couponId}: order ${lock.orderId} was not paid in time`);
  }

  @RpcHandler('coupon.check.queue')
  async check(@Payload() { couponId }: CouponDto): Promise<Offer> {
    const coupon = await this.store.findCoupon(couponId);
    if (!coupon) throw new RpcError('COUPON_UNKNOWN', 'There is no such coupon');
    return { percentOff: coupon.percentOff };
  }
}
