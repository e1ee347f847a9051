import { DiagnosticSeverity, Parser } from '@asyncapi/parser';
import { RabbitAdmin } from 'nestjs-warren';
import { expect, it } from 'vitest';
import { useEmbeddedDatabase } from './embedded-database.js';
import { serveShopInMemory } from './serve-shop.js';

const emptyDatabase = useEmbeddedDatabase();

it("the official parser finds the sample app's every exchange, queue, handler and zod schema", async () => {
  const { app } = await serveShopInMemory(await emptyDatabase());

  const { document, diagnostics } = await new Parser().parse(JSON.stringify(app.get(RabbitAdmin).asyncApi()));

  expect(diagnostics.filter(({ severity }) => severity <= DiagnosticSeverity.Warning)).toEqual([]);
  const bindings = document!
    .channels()
    .all()
    .map((channel) => channel.bindings().get('amqp')?.value<any>());
  expect(bindings.flatMap((each) => each?.exchange ?? [])).toMatchObject([
    { name: 'coupon.event.exchange', type: 'topic' },
  ]);
  expect(bindings.flatMap((each) => each?.queue?.name ?? [])).toEqual([
    'coupon.release.delay.queue',
    'coupon.release.queue',
    'coupon.check.queue',
    'order.saga.queue',
    'refund.queue',
  ]);

  const handlers = document!
    .operations()
    .all()
    .map((operation) => ({
      name: operation.id(),
      action: operation.action(),
      queues: operation
        .channels()
        .all()
        .map((channel) => channel.address()),
      payloads: operation
        .messages()
        .all()
        .map((message) => message.payload()?.json()),
      replies: operation
        .reply()
        ?.messages()
        .all()
        .map((message) => message.payload()?.json()),
    }));
  const couponId = { type: 'string', pattern: '^\\w{1,64}$' };
  expect(handlers).toMatchObject([
    { name: 'OrderSaga.placed', queues: ['order.saga.queue'] },
    { name: 'OrderSaga.paid', queues: ['order.saga.queue'] },
    { name: 'Refunds.refund', queues: ['refund.queue'] },
    {
      name: 'CouponHandlers.release',
      action: 'receive',
      queues: ['coupon.release.queue'],
      payloads: [
        { required: ['couponId', 'orderId'], properties: { couponId, orderId: { format: 'uuid' } } },
      ],
      replies: undefined,
    },
    {
      name: 'CouponHandlers.check',
      action: 'receive',
      queues: ['coupon.check.queue'],
      // Its request is a class-validator DTO, which has no JSON Schema.
      payloads: [undefined],
      replies: [{ required: ['percentOff'], properties: { percentOff: { type: 'integer' } } }],
    },
  ]);
});
