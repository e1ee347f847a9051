import { join } from 'node:path';
import type { RabbitModuleOptions } from 'nestjs-warren';

/** Loads the sample's rabbit.yaml with every broker name prefixed, so that the demo can use a shared broker. */
export function shopOptions(url: string | undefined, prefix: string, timeToPay: number): RabbitModuleOptions {
  return {
    file: join(import.meta.dirname, '../../sample-app/rabbit.yaml'),
    config: {
      connection: { url },
      prefix,
      exchanges: { 'coupon.event.exchange': { name: `${prefix}.coupon.event.exchange` } },
      queues: {
        'coupon.release.delay.queue': { name: `${prefix}.coupon.release.delay.queue`, messageTtl: timeToPay },
        'coupon.release.queue': { name: `${prefix}.coupon.release.queue` },
        'coupon.check.queue': { name: `${prefix}.coupon.check.queue` },
        // An early payment must come back well within the demo's short time to pay.
        'order.saga.queue': {
          name: `${prefix}.order.saga.queue`,
          retry: { delays: Array<number>(50).fill(200) },
        },
        'refund.queue': { name: `${prefix}.refund.queue` },
      },
    },
  };
}
