// Compiled by a test, never run. A line that follows @ts-expect-error must not compile.
import { defineMessage } from 'nestjs-warren';
import { AfterEnd, On, OnTimeout, RabbitSaga, type SagaContext, StartedBy } from 'nestjs-warren/sagas';
import { z } from 'zod';

const Placed = defineMessage({ exchange: 'shop', routingKey: 'a', schema: z.object({ id: z.string() }) });
const Paid = defineMessage<{ id: string; cents: number }>({ exchange: 'shop', routingKey: 'b' });
const State = z.object({ since: z.coerce.date(), count: z.number().default(0) });
type Saga = SagaContext<z.infer<typeof State>>;

@RabbitSaga('orders', { state: State, version: 2, migrate: (old) => ({ since: old.date }) })
export class Fits {
  constructor(readonly service: { name: string }) {}

  @StartedBy(Placed, (order) => order.id)
  async placed(_first: { id: string }, saga: Saga) {
    await saga.tx.query('SELECT');
    saga.publish(Paid, { id: saga.key, cents: saga.state.count });
    saga.publish('shop', 'c', {});
    // @ts-expect-error
    saga.publish(Paid, { id: saga.key });
    // @ts-expect-error
    saga.state = { count: 1 };
    // @ts-expect-error
    saga.message.ack();
  }

  @On(Paid, (_, ctx) => ctx.correlationId)
  fewerParameters() {}

  @OnTimeout('unpaid')
  inOwnTransaction(saga: SagaContext<z.infer<typeof State>, { save(): void }>) {
    saga.tx.save();
  }

  helper(_first: unknown, _second: { state: string }) {}

  untyped(_first: any, _second: any) {}
}

export class Misfits {
  // @ts-expect-error
  @StartedBy(Placed, (order) => order.id)
  otherPayload(_first: { id: number }, _second: Saga) {}

  // @ts-expect-error
  @AfterEnd(Placed, (order) => order.id)
  largerPayload(_first: { id: string; cents: number }, _second: Saga) {}

  // @ts-expect-error
  @On(Paid, (payment) => payment.cents)
  numberAsKey() {}

  // @ts-expect-error
  @On(Paid, (payment) => payment.orderId)
  unknownField() {}

  // @ts-expect-error
  @On(Paid, (payment) => payment.id)
  swapped(_first: Saga, _second: { id: string }) {}

  // @ts-expect-error
  @OnTimeout('unpaid')
  timeoutWithPayload(_first: { id: string }, _second: Saga) {}
}

// @ts-expect-error
@RabbitSaga('orders', { state: State })
export class OtherState {
  @StartedBy(Placed, (order) => order.id)
  placed(_first: unknown, _second: SagaContext<{ name: string }>) {}
}

// @ts-expect-error
@RabbitSaga('orders', { state: State, version: 2, migrate: () => ({ since: 0, count: 'one' }) })
export class OtherMigration {}
