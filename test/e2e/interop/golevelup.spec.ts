import { AmqpConnection, RabbitMQModule, RabbitRPC, RabbitSubscribe } from '@golevelup/nestjs-rabbitmq';
import { Injectable } from '@nestjs/common';
import { lastValueFrom, toArray } from 'rxjs';
import { expect, it } from 'vitest';
import { bootApp, brokerUrl, eventually, observe, unique } from '../../support/index.js';
import { EXPIRED, startCoupons } from './coupon-app.js';

async function startGolevelup(providers: any[] = []) {
  const { app } = await bootApp({
    imports: [RabbitMQModule.forRoot({ uri: brokerUrl, connectionInitOptions: { timeout: 30_000 } })],
    providers,
  });
  return app.get(AmqpConnection);
}

it("consumes golevelup's events, and answers its requests with values and errors", async () => {
  const { payloads } = await startCoupons();
  const theirs = await startGolevelup();
  const ask = (code: string, headers?: object) =>
    theirs.request({ exchange: '', routingKey: unique('checks'), payload: { code }, headers });

  await theirs.publish(unique('shop'), 'coupon.used', { code: 'A', note: 'café ☕' });
  await theirs.publish(unique('shop'), 'coupon.pinged', undefined);

  await expect.poll(payloads).toEqual([{ code: 'A', note: 'café ☕' }, undefined]);
  expect(await ask('A')).toEqual({ valid: 'A' });
  expect(await ask('none')).toBeUndefined();
  expect(await ask('old')).toEqual({ error: EXPIRED });
  // golevelup ignores a reply that does not repeat this header.
  expect(await ask('B', { 'X-Request-ID': 'r-1' })).toEqual({ valid: 'B' });
  expect(await ask('old', { 'X-Request-ID': 'r-2' })).toEqual({ error: EXPIRED });
});

it('parks bytes that golevelup sends without a content type', async () => {
  const { payloads } = await startCoupons();
  const theirs = await startGolevelup();

  await theirs.publish(unique('shop'), 'coupon.used', Buffer.from([0xff, 0xd8]));

  expect([...(await (await observe()).take(unique('events.dlq'))).content]).toEqual([0xff, 0xd8]);
  expect(payloads()).toEqual([]);
});

it("sends immediate and delayed events to golevelup's subscribers, and calls its RPC handlers", async () => {
  const { rabbit } = await startCoupons();
  const seen: unknown[] = [];
  const on = (queue: string, routingKey: string) => ({
    exchange: unique('shop'),
    queue: unique(queue),
    routingKey,
  });
  /** golevelup has no format for error replies. This is the error handler from `docs/interop.md`. */
  const errorHandler = (channel, message, error) => {
    const { replyTo, correlationId } = message.properties;
    const body = JSON.stringify({ error: { code: 'FAILED', message: error.message } });
    channel.sendToQueue(replyTo, Buffer.from(body), { correlationId, headers: { 'x-warren-error': true } });
    channel.ack(message);
  };
  @Injectable()
  class Theirs {
    @RabbitSubscribe(on('theirs', 'their.*'))
    onEvent(payload: unknown, message: any) {
      seen.push([message.fields.routingKey, payload]);
    }

    @RabbitRPC({ ...on('prices', 'price'), errorHandler })
    price({ item }: { item: string }) {
      if (item === 'moon') throw new Error('Not for sale');
      return item === 'air' ? undefined : { cents: 250 };
    }
  }
  await startGolevelup([Theirs]);
  const broker = await observe();
  await eventually(async () => expect(await broker.consumers(unique('prices'))).toBe(1));

  await rabbit.publish('shop', 'their.now', { n: 1 });
  await rabbit.publish('shop', 'their.later', { n: 2 }, { delay: 10 });

  await expect
    .poll(() => seen)
    .toEqual([
      ['their.now', { n: 1 }],
      ['their.later', { n: 2 }],
    ]);
  expect(await rabbit.request('shop', 'price', { item: 'tea' })).toEqual({ cents: 250 });
  expect(await rabbit.request('shop', 'price', { item: 'air' })).toBeUndefined();
  expect(await lastValueFrom(rabbit.stream('shop', 'price', { item: 'tea' }).pipe(toArray()))).toEqual([
    { cents: 250 },
  ]);
  await expect(rabbit.request('shop', 'price', { item: 'moon' })).rejects.toMatchObject({
    name: 'RpcError',
    code: 'FAILED',
    message: 'Not for sale',
  });
});
