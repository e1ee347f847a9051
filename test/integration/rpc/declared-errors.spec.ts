import { defineRpc, RpcError, RpcHandler } from 'nestjs-warren';
import { lastValueFrom, tap } from 'rxjs';
import { expect, it } from 'vitest';
import { z } from 'zod';
import { startApp } from '../../support/index.js';

const to = { exchange: '', routingKey: 'stock' };
const errors = {
  SOLD_OUT: z.object({ left: z.number(), back: z.coerce.date().optional() }),
  SLOW: z.string().refine(async (text) => text === 'good'),
  CLOSED: null,
};
const Reserve = defineRpc({ ...to, request: z.string(), reply: z.number(), errors });

const FAILURES = {
  soldOut: () => Reserve.error('SOLD_OUT', { left: 2, back: new Date(5) }, 'Only 2 are left'),
  closed: () => Reserve.error('CLOSED'),
  slow: () => Reserve.error('SLOW', 'good'),
  undeclared: () => new RpcError('toString', 'Other', { any: 1 }),
  wrongDetails: () => new RpcError('SOLD_OUT', 'Wrong', { left: 'private' }),
  wrongSlow: () => Reserve.error('SLOW', 'bad'),
  noDetails: () => new RpcError('SOLD_OUT', 'None'),
};

class Stock {
  @RpcHandler('stock', { message: Reserve })
  async *reserve(failure: string) {
    yield* [1, 2];
    throw FAILURES[failure]();
  }
}

async function start() {
  const { rabbit, logs } = await startApp({ config: { queues: { stock: {} } }, providers: [Stock] });
  const ask = (failure: string, contract: any = Reserve) =>
    rabbit.request(contract, failure).catch((error: unknown) => error);
  return { rabbit, logs, ask };
}

it("gives the caller a declared error with its schema's output, and any other error as it is", async () => {
  const { ask } = await start();

  const error = await ask('soldOut');

  expect(error).toMatchObject({ message: 'Only 2 are left', details: { left: 2, back: new Date(5) } });
  expect(Reserve.isError(error, 'SOLD_OUT')).toBe(true);
  expect(Reserve.isError(error, 'CLOSED')).toBe(false);
  expect(Reserve.isError(error)).toBe(true);
  expect(await ask('closed')).toMatchObject({ code: 'CLOSED', message: 'CLOSED', details: undefined });
  expect(await ask('slow')).toMatchObject({ code: 'SLOW', details: 'good' });
  const undeclared = await ask('undeclared');
  expect(undeclared).toMatchObject({ code: 'toString', details: { any: 1 } });
  for (const other of [undeclared, { code: 'SOLD_OUT' }, undefined])
    expect(Reserve.isError(other)).toBe(false);
});

it('answers INTERNAL and logs the field if the handler throws details that break the contract', async () => {
  const { ask, logs } = await start();

  for (const failure of ['wrongDetails', 'wrongSlow', 'noDetails'])
    expect(await ask(failure), failure).toMatchObject({ code: 'INTERNAL', details: undefined });

  expect(logs.join('\n')).toContain('The details of "SOLD_OUT" do not match the contract at left');
  expect(logs.join('\n')).not.toContain('private');
});

it("fails with INVALID_REPLY if the details do not fit the caller's version of the contract", async () => {
  const { ask } = await start();
  const Newer = defineRpc({ ...to, errors: { SOLD_OUT: z.object({ shop: z.string() }) } });

  expect(await ask('soldOut', Newer)).toMatchObject({ code: 'INVALID_REPLY' });
});

it('ends a stream with the declared error, after the items that were still being validated', async () => {
  const { rabbit, ask } = await start();
  // A later request is answered after the stream's error has arrived.
  const reply = z.number().refine(async () => Boolean(await ask('closed')));
  const items: number[] = [];
  const stream = rabbit.stream(defineRpc({ ...to, reply, errors }), 'soldOut');

  await expect(lastValueFrom(stream.pipe(tap((item) => items.push(item))))).rejects.toMatchObject({
    details: { back: new Date(5) },
  });
  expect(items).toEqual([1, 2]);
});

it('refuses errors that are declared wrongly, and a code that is not declared', () => {
  const define = (errors: any) => () => defineRpc({ ...to, errors });
  expect(define(['SOLD_OUT'])).toThrow('errors must be an object');
  expect(define(z.object({}))).toThrow('errors must be an object');
  expect(define({ SOLD_OUT: undefined })).toThrow('"SOLD_OUT" needs a Standard Schema');
  expect(define({ INTERNAL: null })).toThrow('the module sends itself');
  expect(() => Reserve.error('SOLDOUT' as 'CLOSED')).toThrow('has no error "SOLDOUT"');
  expect(() => Reserve.isError(1, 'SOLDOUT' as 'CLOSED')).toThrow('has no error "SOLDOUT"');
});
