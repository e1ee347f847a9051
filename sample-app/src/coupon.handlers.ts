import { inspect } from 'node:util';
import { Injectable, Logger } from '@nestjs/common';
import { Ctx, Payload } from '@nestjs/microservices';
import { RabbitClient, RabbitContext, RpcHandler, Subscribe } from 'nestjs-warren';
import { Inbox } from 'nestjs-warren/outbox';
import { checkCoupon, type CouponLock, type CouponRef, type Offer, releaseCoupon } from './shop.contracts.js';
import { ShopStore } from './shop.store.js';

@Injectable()
export class CouponHandlers {
  private readonly logger = new Logger(CouponHandlers.name);

  constructor(
    private readonly rabbit: RabbitClient,
    private readonly inbox: Inbox,
    private readonly store: ShopStore,
  ) {}

  /** Runs when the payment deadline has passed. If it throws, it is retried as rabbit.yaml says, then parked. */
  @Subscribe('coupon.release.queue', { message: releaseCoupon, ack: 'manual' })
  async release(@Payload() lock: CouponLock, @Ctx() ctx: RabbitContext): Promise<void> {
    // A message can arrive twice. The inbox stores its id in the release's transaction, so a duplicate is skipped.
    const released = await this.inbox.once(ctx, (tx) => this.store.release(tx, lock.orderId));
    ctx.ack();
    if (!released) return;
    const line = `Released ${lock.couponId}: order ${lock.orderId} was not paid in time`;
    this.logger.log(`${line} ${inspect(this.rabbit.currentHeaders())}`);
  }

  @RpcHandler('coupon.check.queue', { message: checkCoupon })
  async check(@Payload() { couponId }: CouponRef): Promise<Offer> {
    const coupon = await this.store.findCoupon(couponId);
    if (!coupon) throw checkCoupon.error('COUPON_UNKNOWN', { couponId }, 'There is no such coupon');
    return { percentOff: coupon.percentOff };
  }
}
