import { once } from 'node:events';
import { Controller } from '@nestjs/common';
import { MessagePattern } from '@nestjs/microservices';
import { context, propagation, SpanKind, SpanStatusCode } from '@opentelemetry/api';
import { RabbitConsumers } from 'nestjs-warren';
import { openTelemetry } from 'nestjs-warren/otel';
import { firstValueFrom } from 'rxjs';
import { expect, it } from 'vitest';
import { proxyTo, serve } from '../../support/microservices.js';
import { brokerUrl, observe, startApp, unique } from '../../support/index.js';
import { inSpan, startSdk } from '../../support/otel-sdk.js';
import { startShop } from './instrumented-app.js';

const TRACE = '0af7651916cd43dd8448eb211c80319c';
const SPAN = 'b7ad6b7169203331';
const FOREIGN = `00-${TRACE}-${SPAN}-01`;

const idOf = (span) => [span.spanContext().traceId, span.spanContext().spanId];
const parentOf = (span) => [span.spanContext().traceId, span.parentSpanContext?.spanId];

it("joins the publisher's and the handler's spans in one trace, named by the conventions", async () => {
  const sdk = startSdk();
  const { rabbit } = await startShop();

  await inSpan('checkout', () =>
    rabbit.publish('shop', 'order.7', 'ok', { messageId: 'm', correlationId: 'c' }),
  );

  const names = ['checkout', 'publish', 'process', 'store'];
  const chain = (await Promise.all(names.map((name) => sdk.spans(name)))).flat();
  const [, publish, process] = chain;
  expect(chain.slice(1).map(parentOf)).toEqual(chain.slice(0, -1).map(idOf));
  expect(process!.links.map((link) => link.context.spanId)).toEqual([publish!.spanContext().spanId]);
  const common = {
    'messaging.system': 'rabbitmq',
    'messaging.rabbitmq.destination.routing_key': 'order.7',
    'messaging.message.id': 'm',
    'messaging.message.conversation_id': 'c',
    'server.address': new URL(brokerUrl).hostname,
    'server.port': Number(new URL(brokerUrl).port || 5672),
  };
  const to = `${unique('shop')}:order.7`;
  expect([publish!.name, publish!.kind]).toEqual([`publish ${to}`, SpanKind.PRODUCER]);
  expect(publish!.attributes).toEqual({
    ...common,
    'messaging.operation.name': 'publish',
    'messaging.operation.type': 'send',
    'messaging.destination.name': to,
  });
  expect([process!.name, process!.kind]).toEqual([`process ${to}:${unique('orders')}`, SpanKind.CONSUMER]);
  expect(process!.attributes).toEqual({
    ...common,
    'messaging.operation.name': 'process',
    'messaging.operation.type': 'process',
    'messaging.destination.name': `${to}:${unique('orders')}`,
    'warren.attempt': 1,
  });
});

it('keeps the trace through a delay, each retry and parking', async () => {
  const sdk = startSdk();
  const { rabbit } = await startShop(undefined, 10);

  await rabbit.publish('shop', 'order.7', 'fail', { delay: 10 });

  const parked = await (await observe()).take(unique('orders.dlq'));
  const [publish] = await sdk.spans(`publish ${unique('shop')}:order.7`);
  const attempts = await sdk.spans(`process ${unique('shop')}:order.7`, 3);
  expect(parked.headers.traceparent).toBe(`00-${idOf(publish).join('-')}-01`);
  expect(attempts.map(parentOf)).toEqual(Array(3).fill(idOf(publish)));
  expect(attempts).toMatchObject(
    [1, 2, 3].map((attempt) => ({
      status: { code: SpanStatusCode.ERROR, message: 'The store is down' },
      attributes: { 'error.type': 'StoreDown', 'warren.attempt': attempt },
    })),
  );
});

it('marks a handler that outlasts its timeout as failed, although it then returns', async () => {
  const sdk = startSdk();
  const config = { queues: { slow: { timeout: 10, retry: false as const } } };
  const { app, rabbit } = await startApp({ middleware: openTelemetry(), config });
  await app.get(RabbitConsumers).subscribe('slow', (_, ctx) => once(ctx.signal, 'abort'));

  await rabbit.send('slow', {});

  expect(await sdk.spans('process')).toMatchObject([
    { status: { code: SpanStatusCode.ERROR }, attributes: { 'error.type': 'TimeoutError' } },
  ]);
  expect((await sdk.metric('messaging.process.duration')).points).toMatchObject([
    { attributes: { 'error.type': 'TimeoutError' } },
  ]);
});

it('carries the trace and its baggage to an RPC handler, and marks both sides of an error', async () => {
  const sdk = startSdk();
  const { rabbit } = await startShop();
  const baggage = propagation.setBaggage(
    context.active(),
    propagation.createBaggage({ tenant: { value: 'a' } }),
  );

  expect(await context.with(baggage, () => rabbit.request('', 'prices', 'tenant'))).toBe('a');
  await expect(rabbit.request('', 'prices', 'moon')).rejects.toThrow('No moon');

  const calls = await sdk.spans(`publish ${unique('prices')}`, 2);
  const answers = await sdk.spans(`process ${unique('prices')}`, 2);
  expect(new Set(answers.map(parentOf))).toEqual(new Set(calls.map(idOf)));
  for (const spans of [calls, answers]) {
    expect(new Set(spans.map(({ attributes }) => attributes['error.type']))).toEqual(
      new Set([undefined, 'SOLD_OUT']),
    );
  }
});

it("continues another sender's trace, and starts a new one for a missing or damaged context", async () => {
  const sdk = startSdk();
  await inSpan('boot', () => startShop());
  const broker = await observe();
  const sent = { text: FOREIGN, bytes: Buffer.from(FOREIGN), damaged: '00-xyz', number: 7, none: undefined };

  for (const [messageId, traceparent] of Object.entries(sent)) {
    await broker.send(unique('orders'), 'ok', { messageId, headers: { traceparent } });
  }

  const spans = await sdk.spans('process', 5);
  expect(
    Object.fromEntries(
      spans.map((span) => [span.attributes['messaging.message.id'], span.parentSpanContext?.spanId]),
    ),
  ).toEqual({ text: SPAN, bytes: SPAN, damaged: undefined, number: undefined, none: undefined });
});

it('leaves a context that the caller has put into the headers, and links to it', async () => {
  const sdk = startSdk();
  const { rabbit } = await startShop();

  await rabbit.send('orders', 'ok', { headers: { traceparent: FOREIGN } });

  expect(await sdk.spans('publish')).toMatchObject([
    { kind: SpanKind.CLIENT, links: [{ context: { spanId: SPAN } }] },
  ]);
  expect((await sdk.spans('process')).map(parentOf)).toEqual([[TRACE, SPAN]]);
});

it('traces RabbitClientProxy and RabbitServer, where leaving after the first reply is no error', async () => {
  @Controller()
  class Cats {
    @MessagePattern('greet')
    greet() {
      return inSpan('purr', () => 'Hello');
    }
  }
  const sdk = startSdk();
  await serve(Cats, {}, { middleware: openTelemetry() });

  await firstValueFrom(proxyTo({ queue: unique('cats'), middleware: openTelemetry() }).send('greet', {}));

  const chain = (await Promise.all(['publish', 'process', 'purr'].map((name) => sdk.spans(name)))).flat();
  expect(chain.slice(1).map(parentOf)).toEqual(chain.slice(0, -1).map(idOf));
  expect(chain.map(({ status }) => status.code)).toEqual(Array(3).fill(SpanStatusCode.UNSET));
});

it('changes nothing when no SDK is registered', async () => {
  const { rabbit } = await startShop();

  await rabbit.send('orders', 'park');

  expect((await (await observe()).take(unique('orders.dlq'))).headers).not.toHaveProperty('traceparent');
  expect(await rabbit.request('', 'prices', 'tea')).toBe(250);
});
