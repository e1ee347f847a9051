import { Injectable } from '@nestjs/common';
import { defineMessage, defineRpc, RabbitConsumers, RpcError, RpcHandler, Subscribe } from 'nestjs-warren';
import { lastValueFrom, toArray } from 'rxjs';
import * as v from 'valibot';
import { describe, expect, it } from 'vitest';
import { z } from 'zod';
import { observe, startApp, unique } from '../../support/index.js';

const config = {
  exchanges: { events: {} },
  queues: {
    audit: { bindings: [{ exchange: 'events', routingKey: 'coupon.*' }] },
    checks: { bindings: [{ exchange: 'events', routingKey: 'check' }] },
  },
};
const locked = { exchange: 'events', routingKey: 'coupon.locked' };
const check = { exchange: 'events', routingKey: 'check' };

function subscriber(queue, options, seen = []) {
  @Injectable()
  class Audit {
    @Subscribe(queue, options)
    onMessage(payload) {
      seen.push(payload);
    }
  }
  return Audit;
}

function responder(contract, answer) {
  @Injectable()
  class Checks {
    @RpcHandler('checks', { message: contract })
    check(query) {
      return answer(query);
    }
  }
  return Checks;
}

describe.each([
  ['zod', z.object({ id: z.string(), at: z.string().transform((at) => new Date(at)) })],
  [
    'valibot',
    v.object({
      id: v.string(),
      at: v.pipe(
        v.string(),
        v.transform((at) => new Date(at)),
      ),
    }),
  ],
  ['an async schema', z.object({ id: z.string().refine(async () => true), at: z.coerce.date() })],
])('a contract on %s', (_, schema) => {
  const Locked = defineMessage({ ...locked, schema });

  it('sends the input, and hands the output to the handler', async () => {
    const seen = [];
    const { rabbit } = await startApp({
      config,
      providers: [subscriber('audit', { message: Locked }, seen)],
    });
    await rabbit.publish(Locked, { id: 'a', at: '2030-01-01T00:00:00Z' });
    await expect.poll(() => seen).toEqual([{ id: 'a', at: new Date('2030-01-01T00:00:00Z') }]);
  });

  it('refuses a payload that does not fit, and sends nothing', async () => {
    const { rabbit } = await startApp({ config });
    await expect(rabbit.publish(Locked, { id: 5, at: '2030-01-01' })).rejects.toMatchObject({
      code: 'INVALID_MESSAGE',
      message: expect.stringContaining('does not match its contract (id: '),
    });
    await rabbit.publish(Locked, { id: 'good', at: '2030-01-01' });
    expect((await (await observe()).take(unique('audit'))).json.id).toBe('good');
  });

  it('parks what another service sent that does not fit', async () => {
    const seen = [];
    await startApp({ config, providers: [subscriber('audit', { message: Locked }, seen)] });
    const broker = await observe();
    await broker.publish(unique('events'), 'coupon.locked', { id: 5 });
    expect((await broker.take(unique('audit.dlq'))).headers['x-warren-reason']).toBe('invalid');
    expect(seen).toEqual([]);
  });
});

describe('a message contract', () => {
  const Locked = defineMessage(locked);

  it('works with a type alone, with options, in a transaction and for a listener', async () => {
    const { app, rabbit } = await startApp({ config });
    const seen = [];
    await app
      .get(RabbitConsumers)
      .subscribe('audit', (n, ctx) => seen.push([n, ctx.messageId]), { message: Locked });
    await rabbit.transaction((tx) => tx.publish(Locked, 1, { messageId: 'one' }));
    await rabbit.publish(Locked, 2, { messageId: 'two', delay: 20 });
    await expect
      .poll(() => seen)
      .toEqual([
        [1, 'one'],
        [2, 'two'],
      ]);
  });

  it('refuses a payload that fits only until it is encoded', async () => {
    const { rabbit } = await startApp({ config });
    const Dated = defineMessage({ ...locked, schema: z.date() });
    await expect(rabbit.publish(Dated, new Date())).rejects.toThrow('after encoding and decoding');
  });

  it('keeps the order of checked and unchecked publishes', async () => {
    const { rabbit } = await startApp({ config });
    const Counted = defineMessage({ ...locked, schema: z.number() });
    await Promise.all([rabbit.publish(Counted, 1), rabbit.publish('events', 'coupon.locked', 2)]);
    const messages = await (await observe()).takeMany(unique('audit'), 2);
    expect(messages.map(({ json }) => json)).toEqual([1, 2]);
  });

  it("gives each of a queue's handlers its own messages", async () => {
    const Freed = defineMessage({ ...locked, routingKey: 'coupon.freed' });
    const [locks, frees] = [[], []];
    const providers = [
      subscriber('audit', { message: Locked }, locks),
      subscriber('audit', { message: Freed }, frees),
    ];
    const { rabbit } = await startApp({ config, providers });
    await Promise.all([rabbit.publish(Freed, 'f'), rabbit.publish(Locked, 'l')]);
    await expect.poll(() => ({ locks, frees })).toEqual({ locks: ['l'], frees: ['f'] });
  });

  it('reaches its handler through a TTL queue that changes the routing key', async () => {
    const seen = [];
    const deadLetter = { exchange: 'events', routingKey: 'due' };
    const queues = {
      wait: { bindings: [locked], messageTtl: 10, deadLetter },
      release: { bindings: [deadLetter] },
    };
    const providers = [subscriber('release', { message: Locked }, seen)];
    const { rabbit } = await startApp({ config: { ...config, queues }, providers });
    await rabbit.publish(Locked, 'late');
    await expect.poll(() => seen).toEqual(['late']);
  });

  it('may address a queue by its key', async () => {
    const seen = [];
    const Direct = defineMessage({ exchange: '', routingKey: 'audit' });
    const { rabbit } = await startApp({
      config,
      providers: [subscriber('audit', { message: Direct }, seen)],
    });
    await rabbit.publish(Direct, 'straight');
    await expect.poll(() => seen).toEqual(['straight']);
  });

  it.each([
    ['no binding delivers', { message: defineMessage({ ...locked, routingKey: 'order.placed' }) }],
    ['no binding delivers', { message: defineMessage({ ...locked, exchange: 'other' }) }],
    ['message must be made by defineMessage', { message: defineRpc(locked) }],
    ['its contract gives the routing key', { message: Locked, routingKey: '#' }],
  ])('fails start-up: %s', async (problem, options) => {
    await expect(startApp({ config, providers: [subscriber('audit', options)] })).rejects.toMatchObject({
      code: 'INVALID_CONFIG',
      message: expect.stringContaining(`Audit.onMessage on queue "audit": ${problem}`),
    });
  });

  it.each([
    [{ ...locked, routingKey: 'coupon.*' }, 'is a pattern'],
    [{ exchange: 'events' }, 'must be strings'],
    [{ ...locked, schema: {} }, 'schema must be a Standard Schema'],
  ])('cannot be defined as %j', (definition, problem) => {
    expect(() => defineMessage(definition)).toThrow(problem);
  });
});

describe('an RPC contract', () => {
  const Check = defineRpc({ ...check, request: z.object({ id: z.string() }), reply: z.coerce.date() });

  it('checks the request and the reply, and gives their outputs', async () => {
    const { rabbit } = await startApp({ config, providers: [responder(Check, ({ id }) => new Date(id))] });
    expect(await rabbit.request(Check, { id: '2030-01-01' })).toEqual(new Date('2030-01-01'));
    await expect(rabbit.request(Check, {})).rejects.toMatchObject({ code: 'INVALID_MESSAGE' });
    await expect(rabbit.request('events', 'check', {})).rejects.toMatchObject({ code: 'BAD_REQUEST' });
  });

  it("passes on a handler's error", async () => {
    const refuse = () => Promise.reject(new RpcError('EXPIRED', 'Too late'));
    const { rabbit } = await startApp({ config, providers: [responder(Check, refuse)] });
    await expect(rabbit.request(Check, { id: 'a' })).rejects.toMatchObject({ code: 'EXPIRED' });
  });

  it('never sends a reply that does not fit', async () => {
    const { rabbit, logs } = await startApp({ config, providers: [responder(Check, () => 'no date')] });
    await expect(rabbit.request('events', 'check', { id: 'a' })).rejects.toMatchObject({ code: 'INTERNAL' });
    expect(JSON.stringify(logs)).toContain('reply does not match its contract');
  });

  it('refuses a reply from a server that knows no contract', async () => {
    const { rabbit } = await startApp({ config, providers: [responder(undefined, () => 'no date')] });
    await expect(rabbit.request(Check, { id: 'a' })).rejects.toMatchObject({ code: 'INVALID_REPLY' });
    await expect(lastValueFrom(rabbit.stream(Check, { id: 'a' }))).rejects.toMatchObject({
      code: 'INVALID_REPLY',
    });
  });

  it('describes each item of a stream', async () => {
    async function* days() {
      yield* ['2030-01-01', '2030-01-02'];
    }
    const { rabbit } = await startApp({ config, providers: [responder(Check, days)] });
    const items = await lastValueFrom(rabbit.stream(Check, { id: 'a' }).pipe(toArray()));
    expect(items).toEqual([new Date('2030-01-01'), new Date('2030-01-02')]);
  });
});
