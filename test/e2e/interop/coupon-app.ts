import { Injectable } from '@nestjs/common';
import { type QueueConfig, type RabbitContext, RpcError, RpcHandler, Subscribe } from 'nestjs-warren';
import { startApp } from '../../support/index.js';

/**
 * Starts the app that the other library talks to. It records the messages in `events`, and answers requests on
 * `checks`.
 */
export async function startCoupons(events: QueueConfig = {}) {
  const received: { payload: unknown; ctx: RabbitContext }[] = [];

  @Injectable()
  class Coupons {
    @Subscribe('events')
    onEvent(payload: unknown, ctx: RabbitContext) {
      received.push({ payload, ctx });
    }

    @RpcHandler('checks')
    check(query: string | { code: string }) {
      if (typeof query === 'string') return query.toUpperCase();
      if (query.code === 'old') throw new RpcError('EXPIRED', 'Too late', { days: 3 });
      return query.code === 'none' ? undefined : { valid: query.code };
    }
  }

  const { rabbit } = await startApp({
    providers: [Coupons],
    config: {
      exchanges: { shop: {} },
      queues: {
        events: { prefetch: 1, bindings: [{ exchange: 'shop', routingKey: 'coupon.*' }], ...events },
        checks: {},
        theirs: { bindings: [{ exchange: 'shop', routingKey: 'their.*' }] },
      },
    },
  });
  return { rabbit, received, payloads: () => received.map(({ payload }) => payload) };
}

export const EXPIRED = { code: 'EXPIRED', message: 'Too late', details: { days: 3 } };
