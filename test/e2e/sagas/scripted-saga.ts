import { defineMessage, RabbitAdmin, type RabbitEvent, RabbitMonitor } from 'nestjs-warren';
import {
  AfterEnd,
  On,
  OnTimeout,
  RabbitSaga,
  type SagaContext,
  SagaModule,
  Sagas,
  StartedBy,
} from 'nestjs-warren/sagas';
import { expect } from 'vitest';
import { z } from 'zod';
import { unique } from '../../support/index.js';
import type { usePostgres } from '../../support/postgres.js';

export const Placed = defineMessage<any>({ exchange: 'shop', routingKey: 'order.placed' });
export const Added = defineMessage<any>({ exchange: 'shop', routingKey: 'order.added' });
export const Paid = defineMessage<any>({ exchange: 'shop', routingKey: 'order.paid' });
export const Done = defineMessage({
  exchange: 'shop',
  routingKey: 'done',
  schema: z.object({ n: z.number() }),
});

export const State = z.object({ n: z.number() });
export const byId = (payload: any) => payload.id;

type Saga = SagaContext<any, any>;
type Step = (saga: Saga, payload?: any) => unknown;
type Script = Partial<Record<'placed' | 'added' | 'paid' | 'paidLate' | 'unpaid' | 'remind', Step>>;

/** A saga whose steps a test can replace. By default it counts `Added` messages, and ends when it is paid. */
export function scriptedSaga(script: Script = {}, options: object = {}) {
  @RabbitSaga('orders', { state: State, ...options })
  class Orders {
    @StartedBy(Placed, byId)
    placed(payload: unknown, saga: Saga) {
      saga.state = { n: 0 };
      return script.placed?.(saga, payload);
    }

    @On(Added, byId)
    added(payload: unknown, saga: Saga) {
      return script.added ? script.added(saga, payload) : saga.state.n++;
    }

    @On(Paid, byId)
    paid(payload: unknown, saga: Saga) {
      return script.paid ? script.paid(saga, payload) : saga.end('paid');
    }

    @AfterEnd(Paid, byId)
    paidLate(payload: unknown, saga: Saga) {
      return script.paidLate?.(saga, payload);
    }

    @OnTimeout('unpaid')
    unpaid(saga: Saga) {
      return script.unpaid ? script.unpaid(saga) : saga.end('expired');
    }

    @OnTimeout('remind')
    remind(saga: Saga) {
      return script.remind?.(saga);
    }
  }
  return Orders;
}

export const sagaConfig = (orders: object = {}) => ({
  exchanges: { shop: {} },
  queues: {
    orders: { bindings: [{ exchange: 'shop', routingKey: 'order.*' }], retry: false as const, ...orders },
    done: { bindings: [{ exchange: 'shop', routingKey: 'done' }] },
  },
});

/** Returns a function that starts an app with a saga, on the shared broker and the file's PostgreSQL. */
export function sagaStarter({ startOutbox }: ReturnType<typeof usePostgres>) {
  return async (saga: any, { queue, config, module, providers = [], ...rest }: any = {}) => {
    const events: RabbitEvent[] = [];
    const started = await startOutbox({
      config: { ...sagaConfig(queue), ...config },
      imports: [SagaModule.forRoot(module)],
      providers: [saga, ...providers],
      beforeInit: (app) => app.get(RabbitMonitor).events$.subscribe((event) => events.push(event)),
      ...rest,
    });
    const sagas = started.app.get(Sagas);
    const get = (key = '1') => sagas.get<any>('orders', key);
    return {
      ...started,
      sagas,
      get,
      admin: started.app.get(RabbitAdmin),
      eventsOf: (type: string) => events.filter((event) => event.type === type),
      send: (contract: typeof Placed, more: object = {}, options = {}) =>
        started.rabbit.publish(contract, { id: '1', ...more }, options),
      reaches: (expected: object, key = '1') => expect.poll(() => get(key)).toMatchObject(expected),
      /** Waits for the next parked message, and returns its reason and error. */
      parked: async () => {
        await expect.poll(() => started.broker.queueExists(`${unique('orders')}.dlq`)).toBe(true);
        const { headers } = await started.broker.take(`${unique('orders')}.dlq`);
        return `${headers['x-warren-reason']} after ${headers['x-warren-attempts']}: ${headers['x-exception-message']}`;
      },
    };
  };
}
