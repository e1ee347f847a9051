import { Controller } from '@nestjs/common';
import {
  ClientProxyFactory,
  Ctx,
  EventPattern,
  MessagePattern,
  Payload,
  type RmqContext,
  type RmqOptions,
  RmqRecordBuilder,
  RpcException,
  Transport,
} from '@nestjs/microservices';
import { concat, interval, lastValueFrom, of, take, throwError, toArray } from 'rxjs';
import { beforeEach, describe, expect, it, onTestFinished } from 'vitest';
import { bootMicroservice, proxyTo, serve } from '../../support/microservices.js';
import { brokerUrl, unique } from '../../support/index.js';
import { EXPIRED, startCoupons } from './coupon-app.js';

let seen: unknown[];
beforeEach(() => void (seen = []));

/** Written for Nest's transport with `noAck: false`. */
@Controller()
class Cats {
  @EventPattern<string>('cat.born')
  born(@Payload() cat: unknown, @Ctx() context: RmqContext) {
    const { headers, priority } = context.getMessage().properties;
    seen.push({ cat, pattern: context.getPattern(), version: headers.version, priority });
    context.getChannelRef().ack(context.getMessage());
  }

  @MessagePattern({ role: 'cats', cmd: 'do' })
  act(@Payload() what: string, @Ctx() context: RmqContext) {
    context.getChannelRef().ack(context.getMessage());
    if (what === 'refuse') throw new RpcException({ code: 'ASLEEP' });
    if (what === 'break') throw new Error('A secret');
    if (what === 'count') return interval(1).pipe(take(3));
    if (what === 'break off')
      return concat(
        of(1),
        throwError(() => new RpcException('No more')),
      );
    return { nothing: undefined, null: null, zero: 0 }[what];
  }
}

const rmq = (options = {}): RmqOptions => ({
  transport: Transport.RMQ,
  options: { urls: [brokerUrl], queue: unique('cats'), queueOptions: { durable: true }, ...options },
});

function nestClient(options?: object) {
  const client = ClientProxyFactory.create(rmq(options));
  onTestFinished(() => client.close());
  return client;
}

const nestServer = (options?: object) =>
  bootMicroservice({ controllers: [Cats] }, rmq({ noAck: false, ...options }));
const wildcards = () => ({ wildcards: true, exchange: unique('pets') });
const ourServerOnExchange = () =>
  serve(
    Cats,
    { bindings: [{ exchange: 'pets', routingKey: '#' }] },
    { exchange: 'pets', config: { exchanges: { pets: {} } } },
  );

// The first pair is the reference: the same expectations hold for Nest alone.
describe.each([
  ["Nest's client and Nest's server", () => nestClient(), () => nestServer()],
  ["Nest's client and RabbitServer", () => nestClient(), () => serve(Cats)],
  ["RabbitClientProxy and Nest's server", () => proxyTo({ queue: unique('cats') }), () => nestServer()],
  ["Nest's client and RabbitServer, with wildcards", () => nestClient(wildcards()), ourServerOnExchange],
  [
    "RabbitClientProxy and Nest's server, with wildcards",
    () => proxyTo({ exchange: unique('pets') }),
    () => nestServer(wildcards()),
  ],
])('%s', (_, connect, listen) => {
  it('exchange events, replies, streams and errors', async () => {
    await listen();
    const client = connect();
    const ask = (what: string) =>
      lastValueFrom(client.send({ cmd: 'do', role: 'cats' }, what).pipe(toArray()));
    const record = new RmqRecordBuilder({ name: 'Tom' }).setOptions({
      headers: { version: '2' },
      priority: 3,
    });

    await lastValueFrom(client.emit('cat.born', record.build()));

    await expect
      .poll(() => seen)
      .toEqual([{ cat: { name: 'Tom' }, pattern: 'cat.born', version: '2', priority: 3 }]);
    expect(await Promise.all(['zero', 'null', 'nothing', 'count'].map(ask))).toEqual([
      [0],
      [null],
      [],
      [0, 1, 2],
    ]);
    await expect(ask('refuse')).rejects.toEqual({ code: 'ASLEEP' });
    await expect(ask('break')).rejects.toEqual({ status: 'error', message: 'Internal server error' });
    await expect(ask('break off')).rejects.toEqual({ status: 'error', message: 'No more' });
  });
});

it("RabbitClientProxy receives the error of Nest's server for a pattern without a handler", async () => {
  await nestServer();

  await expect(lastValueFrom(proxyTo({ queue: unique('cats') }).send('unknown', {}))).rejects.toBe(
    'There is no matching message handler defined in the remote service.',
  );
});

it("a plain handler gets the whole envelope from Nest's client, which takes its reply as a value", async () => {
  const { payloads } = await startCoupons();
  const plain = { serializer: { serialize: ({ data }) => data } };

  await lastValueFrom(nestClient({ queue: unique('events') }).emit('used', { code: 'A' }));
  const checks = nestClient({ queue: unique('checks'), ...plain });

  await expect.poll(payloads).toEqual([{ pattern: 'used', data: { code: 'A' } }]);
  expect(await lastValueFrom(checks.send('check', { code: 'A' }))).toEqual({ valid: 'A' });
  expect(await lastValueFrom(checks.send('check', { code: 'old' }))).toEqual({ error: EXPIRED });
});
