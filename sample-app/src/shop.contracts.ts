import { Matches } from 'class-validator';
import { defineMessage, defineRpc } from 'nestjs-warren';
import { classValidator } from 'nestjs-warren/class-validator';
import { z } from 'zod';

const exchange = 'coupon.event.exchange';

const COUPON_ID = /^\w{1,64}$/;

/** One DTO validates both the HTTP request and the RPC request. */
export class CouponRef {
  @Matches(COUPON_ID)
  couponId!: string;
}

/** A contract takes any Standard Schema too, such as one from zod. */
export const CouponLock = z.object({ couponId: z.string().regex(COUPON_ID), orderId: z.uuid() });
export type CouponLock = z.infer<typeof CouponLock>;

export const Offer = z.object({ percentOff: z.int() });
export type Offer = z.infer<typeof Offer>;

export const releaseCoupon = defineMessage({
  exchange,
  routingKey: 'coupon.release.routing.key',
  schema: CouponLock,
});

/** This message waits in the delay queue of rabbit.yaml, and reaches the release queue at the payment deadline. */
export const releaseCouponLater = defineMessage({
  exchange,
  routingKey: 'coupon.release.delay.routing.key',
  schema: CouponLock,
});

export const checkCoupon = defineRpc({
  exchange,
  routingKey: 'coupon.check',
  request: classValidator(CouponRef),
  reply: Offer,
  errors: { COUPON_UNKNOWN: z.object({ couponId: z.string() }) },
});
