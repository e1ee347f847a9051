import { Controller, Inject, Injectable, Scope, UseInterceptors } from '@nestjs/common';
import {
  CONTEXT,
  Ctx,
  EventPattern,
  MessagePattern,
  Payload,
  type RequestContext,
  RmqContext,
  RmqRecordBuilder,
  Transport,
} from '@nestjs/microservices';
import { concat, firstValueFrom, interval, lastValueFrom, NEVER, of, take, toArray } from 'rxjs';
import { beforeEach, expect, it } from 'vitest';
import { observe, unique } from '../../support/index.js';
import { bootMicroservice, catsServer, proxyTo, serve } from '../../support/microservices.js';

let seen: any[];
beforeEach(() => void (seen = []));

@Controller()
class Cats {
  @EventPattern<string>('cat.born')
  born(@Payload() cat: unknown, @Ctx() context: RmqContext) {
    seen.push({ cat, context });
  }

  @EventPattern<string>('cat.*.fed')
  fed(@Payload('food') food: string, @Ctx() context: RmqContext) {
    seen.push([context.getPattern(), food]);
  }

  @MessagePattern({ role: 'math', cmd: 'sum' })
  sum(numbers: number[]) {
    return numbers.reduce((a, b) => a + b);
  }

  @MessagePattern(7)
  seven() {
    return 'seven';
  }

  @MessagePattern('echo', Transport.RMQ)
  async echo({ value }: { value: unknown }) {
    return value;
  }

  @MessagePattern('wrapped')
  @UseInterceptors({ intercept: (_, next) => next.handle() })
  wrapped({ value }: { value: unknown }) {
    return value;
  }

  @MessagePattern('tcp', Transport.TCP)
  tcp() {
    return 'wrong';
  }

  @MessagePattern('count')
  count(to: number) {
    return interval(1).pipe(take(to));
  }

  @MessagePattern('endless')
  endless() {
    return concat(of('first'), NEVER);
  }

  @MessagePattern('record')
  record() {
    return new RmqRecordBuilder('purr').setOptions({ headers: { mood: 'good' } }).build();
  }
}

const cats = () => proxyTo({ queue: unique('cats') });

it('gives an event handler its data and a real RmqContext', async () => {
  await serve(Cats);

  await lastValueFrom(cats().emit('cat.born', { name: 'Tom' }));

  await expect.poll(() => seen).toHaveLength(1);
  const [{ cat, context }] = seen;
  expect(cat).toEqual({ name: 'Tom' });
  expect(context).toBeInstanceOf(RmqContext);
  expect(context.getPattern()).toBe('cat.born');
  expect(context.getMessage()).toEqual({
    content: Buffer.from('{"pattern":"cat.born","data":{"name":"Tom"}}'),
    fields: { exchange: '', routingKey: unique('cats'), redelivered: false },
    properties: expect.objectContaining({ deliveryMode: 2, headers: {} }),
  });
});

it('matches object patterns in any key order, and numbers', async () => {
  await serve(Cats);
  const client = cats();

  expect(await lastValueFrom(client.send({ cmd: 'sum', role: 'math' }, [1, 2, 3]))).toBe(6);
  expect(await lastValueFrom(client.send(7, {}))).toBe('seven');
});

it.each(['echo', 'wrapped'])(
  'returns falsy results from %s as they left, and none for undefined',
  async (pattern) => {
    await serve(Cats);
    const client = cats();
    const echo = (value: unknown) => lastValueFrom(client.send(pattern, { value }).pipe(toArray()));

    for (const value of [0, '', false, null, { err: 'only data' }])
      expect(await echo(value)).toEqual([value]);
    expect(await echo(undefined)).toEqual([]);
  },
);

it('sends every value of an Observable, in order, as it comes', async () => {
  await serve(Cats, {}, { config: { shutdown: { timeout: 50 } } });
  const client = cats();

  expect(await lastValueFrom(client.send('count', 5).pipe(toArray()))).toEqual([0, 1, 2, 3, 4]);
  expect(await firstValueFrom(client.send('endless', {}))).toBe('first');
});

it("leaves out the handlers of other transports, and answers with Nest's error text", async () => {
  await serve(Cats);

  await expect(lastValueFrom(cats().send('tcp', {}))).rejects.toBe(
    'There is no matching message handler defined in the remote service.',
  );
});

it("writes a record's options as the message's properties, in both directions", async () => {
  await serve(Cats);
  const broker = await observe();
  const options = { priority: 3, messageId: 'm-1', type: 'birth', appId: 'vet', timestamp: 1_700_000_000 };
  const record = new RmqRecordBuilder('Tom')
    .setOptions({ ...options, headers: { version: '2' }, expiration: '60000', persistent: false })
    .build();

  await lastValueFrom(cats().emit('cat.born', record));
  await (await broker.channel()).assertQueue(unique('replies'));
  const request = { pattern: 'record', data: {}, id: '1' };
  await broker.send(unique('cats'), request, { replyTo: unique('replies'), correlationId: '1' });

  const reply = await broker.take(unique('replies'));
  expect([reply.json, reply.headers]).toEqual([{ response: 'purr', isDisposed: true }, { mood: 'good' }]);
  const { properties } = seen[0].context.getMessage();
  expect(seen[0].cat).toBe('Tom');
  expect(properties).toMatchObject({ ...options, expiration: '60000', deliveryMode: 1 });
  expect(properties.headers).toEqual({ version: '2' });
});

const onExchange = () =>
  serve(
    Cats,
    { bindings: [{ exchange: 'pets', routingKey: '#' }] },
    { exchange: 'pets', config: { exchanges: { pets: {} } } },
  );

it('routes by pattern through an exchange, with wildcards', async () => {
  await onExchange();
  const client = proxyTo({ exchange: unique('pets') });

  await lastValueFrom(client.emit('cat.tom.fed', { food: 'fish' }));

  await expect.poll(() => seen).toEqual([['cat.tom.fed', 'fish']]);
  expect(await lastValueFrom(client.send({ role: 'math', cmd: 'sum' }, [1, 1]))).toBe(2);
});

it("takes the routing key, and not the body's pattern, for a message from its exchange", async () => {
  await onExchange();
  const broker = await observe();

  await broker.publish(unique('pets'), 'cat.tom.fed', { pattern: 'cat.born', data: { food: 'milk' } });

  await expect.poll(() => seen).toEqual([['cat.tom.fed', 'milk']]);
});

it('gives a message without an envelope to the handler of its routing key, or else to one without a pattern', async () => {
  @Controller()
  class Rest {
    @EventPattern()
    other(body: unknown) {
      seen.push(['other', body]);
    }
  }
  const bindings = [{ exchange: 'pets', routingKey: '#' }];
  await serve([Cats, Rest], { prefetch: 1, bindings }, { config: { exchanges: { pets: {} } } });
  const broker = await observe();

  await broker.publish(unique('pets'), 'cat.tom.fed', { food: 'mice' });
  await broker.send(unique('cats'), { pattern: 'tabby', name: 'Tom' });

  await expect
    .poll(() => seen)
    .toEqual([
      ['cat.tom.fed', 'mice'],
      ['other', { pattern: 'tabby', name: 'Tom' }],
    ]);
});

it.each(['text/plain', 'application/vnd.cats.v2', 'application/octet-stream'])(
  'reads an envelope that is labelled %s, as Nest does',
  async (contentType) => {
    await serve(Cats);
    const record = new RmqRecordBuilder([1, 2]).setOptions({ contentType }).build();

    expect(await lastValueFrom(cats().send({ role: 'math', cmd: 'sum' }, record))).toBe(3);
  },
);

it('creates new request-scoped providers for each message', async () => {
  @Injectable({ scope: Scope.REQUEST })
  class Visit {
    constructor(@Inject(CONTEXT) readonly request: RequestContext) {}
  }
  @Controller()
  class Vet {
    constructor(@Inject(Visit) private readonly visit: Visit) {}

    @MessagePattern('visit')
    who() {
      return this.visit.request.data;
    }
  }
  await bootMicroservice({ controllers: [Vet], providers: [Visit] }, { strategy: catsServer() });
  const client = cats();

  const names = await Promise.all(['Tom', 'Kit'].map((name) => lastValueFrom(client.send('visit', name))));

  expect(names).toEqual(['Tom', 'Kit']);
});

it("calls Nest's processing hooks once around each message", async () => {
  const server = catsServer();
  server.setOnProcessingStartHook((_, context, done) => {
    seen.push(`start ${(context as RmqContext).getPattern()}`);
    void done();
  });
  server.setOnProcessingEndHook((_, context) => seen.push(`end ${(context as RmqContext).getPattern()}`));
  await bootMicroservice({ controllers: [Cats] }, { strategy: server });

  await lastValueFrom(cats().send('count', 3));

  expect(seen).toEqual(['start count', 'end count']);
});
