import { defineMessage } from 'nestjs-warren';
import { z } from 'zod';

const exchange = 'coupon.event.exchange';

export const Order = z.object({
  id: z.uuid(),
  couponId: z.string(),
  productId: z.string(),
  quantity: z.int().positive(),
});
export type Order = z.infer<typeof Order>;

export const Payment = z.object({ orderId: z.uuid() });
export type Payment = z.infer<typeof Payment>;

export const OrderPlaced = defineMessage({ exchange, routingKey: 'order.placed', schema: Order });
export const OrderPaid = defineMessage({ exchange, routingKey: 'order.paid', schema: Payment });
export const RefundRequested = defineMessage({ exchange, routingKey: 'refund.requested', schema: Payment });
