import { Injectable } from '@nestjs/common';
import { propagation } from '@opentelemetry/api';
import { type RabbitContext, RpcError, RpcHandler, Subscribe } from 'nestjs-warren';
import { openTelemetry } from 'nestjs-warren/otel';
import { startApp } from '../../support/index.js';
import { inSpan } from '../../support/otel-sdk.js';

class StoreDown extends Error {}

@Injectable()
class Shop {
  @Subscribe('orders')
  async onOrder(what: string, ctx: RabbitContext) {
    await inSpan('store', () => {});
    if (what === 'fail') throw new StoreDown('The store is down');
    if (what === 'park') ctx.park(`order ${ctx.messageId} is odd`);
  }

  @Subscribe('news')
  onNews() {
    throw new StoreDown();
  }

  @RpcHandler('prices')
  price(item: string) {
    if (item === 'moon') throw new RpcError('SOLD_OUT', 'No moon');
    return item === 'tenant' ? propagation.getActiveBaggage()?.getEntry('tenant')?.value : 250;
  }
}

export function startShop(middleware = openTelemetry(), delay = 0) {
  return startApp({
    middleware,
    providers: [Shop],
    config: {
      // A copy that is unconfirmed at this deadline is sent again, and would be counted twice.
      publish: { timeout: '1m' },
      exchanges: { shop: {} },
      queues: {
        orders: {
          bindings: [{ exchange: 'shop', routingKey: 'order.#' }],
          retry: { delays: [delay, delay] },
        },
        news: { perInstance: true, bindings: [{ exchange: 'shop', routingKey: 'news' }] },
        prices: {},
      },
    },
  });
}
