import { defineMessage, defineRpc } from 'nestjs-warren';
import { z } from 'zod';

const exchange = 'coupon.event.exchange';

export const CouponRef = z.object({ couponId: z.string().regex(/^\w{1,64}$/) });
export type CouponRef = z.infer<typeof CouponRef>;

export const CouponLock = CouponRef.extend({ orderId: z.uuid() });
export type CouponLock = z.infer<typeof CouponLock>;

export const Offer = z.object({ percentOff: z.int() });
export type Offer = z.infer<typeof Offer>;

/** This message waits in the delay queue, and reaches the release queue at the payment deadline. */
export const releaseCoupon = defineMessage({
  exchange,
  routingKey: 'coupon.release.delay.routing.key',
  schema: CouponLock,
});

export const checkCoupon = defineRpc({
  exchange,
  routingKey: 'coupon.check',
  request: CouponRef,
  reply: Offer,
});
