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
      },
    },
  };
}
