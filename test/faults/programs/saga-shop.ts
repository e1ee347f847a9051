// One of three instances of a shop. Its statements only count up or down, so a step that ran twice or not at all shows.
import 'reflect-metadata';
import { randomInt } from 'node:crypto';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Pool } from 'pg';
import { z } from 'zod';
import { defineMessage, RabbitConsumers, RabbitModule } from '../../../src/index.js';
import { Inbox, OutboxModule } from '../../../src/outbox/index.js';
import {
  AfterEnd,
  On,
  OnTimeout,
  RabbitSaga,
  type SagaContext,
  SagaModule,
  StartedBy,
} from '../../../src/sagas/index.js';

const Order = z.object({ id: z.number(), product: z.number(), quantity: z.number(), pays: z.string() });
const State = Order.extend({ due: z.number() });
type Saga = SagaContext<z.infer<typeof State>>;

const Placed = defineMessage({ exchange: 'shop', routingKey: 'order.placed', schema: Order });
const Paid = defineMessage<{ id: number }>({ exchange: 'shop', routingKey: 'order.paid' });
const byId = ({ id }: { id: number }) => String(id);

async function end(saga: Saga, outcome: string) {
  const { id, product, quantity, pays, due } = saga.state;
  const row = [id, product, quantity, pays, outcome, due - Date.now()];
  await saga.tx.query('INSERT INTO endings VALUES ($1, $2, $3, $4, $5, $6)', row);
  if (pays === 'late') saga.publish(Paid, { id });
  saga.end(outcome);
}

@RabbitSaga('orders', { state: State })
class Orders {
  @StartedBy(Placed, byId)
  async placed(order: z.infer<typeof Order>, saga: Saga) {
    const { id, product, quantity, pays } = order;
    const due = Date.now() + 1500;
    saga.state = { ...order, due };
    // This payment waits beside the timeout, so that the two arrive together however long the queue is.
    if (pays === 'at the timeout')
      saga.publish(Paid, { id }, { scheduleId: `pay:${id}`, deliverAt: due + randomInt(-20, 20) });
    const take = 'UPDATE stock SET count = count - $2 WHERE product = $1 AND count >= $2';
    if ((await saga.tx.query(take, [product, quantity])).rowCount === 0) return end(saga, 'sold out');
    saga.setTimeout('unpaid', new Date(due));
  }

  @On(Paid, byId)
  paid(_: unknown, saga: Saga) {
    return end(saga, 'paid');
  }

  @OnTimeout('unpaid')
  async unpaid(saga: Saga) {
    const { product, quantity } = saga.state;
    await saga.tx.query('UPDATE stock SET count = count + $2 WHERE product = $1', [product, quantity]);
    await end(saga, 'expired');
  }

  @AfterEnd(Paid, byId)
  paidLate({ id }: { id: number }, saga: Saga) {
    saga.send('refunds', id);
  }
}

class ShopModule {}
Module({
  imports: [
    RabbitModule.forRoot({ config: JSON.parse(process.env.CONFIG!) }),
    OutboxModule.forRoot({ pool: new Pool({ connectionString: process.argv[2] }) }),
    SagaModule.forRoot(),
  ],
  providers: [Orders],
})(ShopModule);
const app = await NestFactory.createApplicationContext(ShopModule, {
  logger: ['fatal'],
  abortOnError: false,
});
await app
  .get(RabbitConsumers)
  .subscribe('refunds', (id, ctx) =>
    app.get(Inbox).once(ctx, (tx) => tx.query('INSERT INTO refunds VALUES ($1)', [id])),
  );
console.log('ready');
