// The same work twice, as a saga and by hand: lock a counter, add one, and publish a message, once for each delivery.
import { Inject, Injectable } from '@nestjs/common';
import { defineMessage, type RabbitContext, Subscribe } from 'nestjs-warren';
import { Inbox, Outbox } from 'nestjs-warren/outbox';
import { On, RabbitSaga, type SagaContext, StartedBy } from 'nestjs-warren/sagas';
import { z } from 'zod';

const Key = z.object({ key: z.string() });
type Key = z.infer<typeof Key>;
const State = z.object({ count: z.int() });
type State = z.infer<typeof State>;

export const CountInSaga = defineMessage({ exchange: '', routingKey: 'saga', schema: Key });
export const CountByHand = defineMessage({ exchange: '', routingKey: 'by-hand', schema: Key });

@RabbitSaga('saga', { state: State })
export class CounterSaga {
  @StartedBy(CountInSaga, ({ key }) => key)
  start(_: Key, saga: SagaContext<State>): void {
    saga.state = { count: 1 };
    saga.send('counted', saga.state);
  }

  @On(CountInSaga, ({ key }) => key)
  count(_: Key, saga: SagaContext<State>): void {
    saga.state.count++;
    saga.send('counted', saga.state);
  }
}

@Injectable()
export class CounterHandler {
  constructor(
    @Inject(Inbox) private readonly inbox: Inbox,
    @Inject(Outbox) private readonly outbox: Outbox,
  ) {}

  @Subscribe('by-hand', { message: CountByHand })
  async count({ key }: Key, ctx: RabbitContext): Promise<void> {
    await this.inbox.once(ctx, async (tx) => {
      const lock = 'SELECT state FROM counters WHERE key = $1 FOR UPDATE';
      const { state } = (await tx.query<{ state: State }>(lock, [key])).rows[0]!;
      state.count++;
      await this.outbox.send(tx, 'counted', state);
      await tx.query('UPDATE counters SET state = $2 WHERE key = $1', [key, state]);
    });
  }
}
