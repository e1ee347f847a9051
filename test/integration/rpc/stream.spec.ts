import { setImmediate, setTimeout } from 'node:timers/promises';
import { defineRpc, RpcError } from 'nestjs-warren';
import {
  concat,
  EMPTY,
  finalize,
  lastValueFrom,
  NEVER,
  type Observable,
  of,
  range,
  take,
  throwError,
  toArray,
} from 'rxjs';
import { expect, it } from 'vitest';
import { z } from 'zod';
import { deferred } from '../../../src/util/async.js';
import { serve } from './rpc-app.js';

const all = (items: Observable<unknown>) => lastValueFrom(items.pipe(toArray()));

function outcomeOf(stream: Observable<unknown>) {
  const items: unknown[] = [];
  return stream
    .forEach((item) => void items.push(item))
    .then(
      () => ({ items, error: undefined }),
      (error: unknown) => ({ items, error }),
    );
}

it('gives the items of an Observable, an async iterable or a plain result, in order', async () => {
  const falsy = [0, '', false, null, undefined];
  const results = {
    observable: () => range(300),
    async *iterable() {
      yield* falsy;
    },
    promised: () => Promise.resolve(of('a', 'b')),
    plain: () => ['one', 'item'],
    empty: () => EMPTY,
  };
  const { rabbit } = await serve((kind: keyof typeof results) => results[kind]());

  const streams = await Promise.all(
    Object.keys(results).map((kind) => all(rabbit.stream('', 'calls', kind))),
  );

  expect(streams).toStrictEqual([[...Array(300).keys()], falsy, ['a', 'b'], [['one', 'item']], []]);
});

it('gives each item before the handler has produced the next', async () => {
  const received = deferred();
  const { rabbit } = await serve(async function* () {
    yield 'first';
    await received.promise;
    yield 'second';
  });
  const items: unknown[] = [];

  await rabbit.stream('', 'calls', null).forEach((item) => {
    items.push(item);
    received.resolve();
  });

  expect(items).toEqual(['first', 'second']);
});

it('sends one request for each subscriber, and none without', async () => {
  let runs = 0;
  const { rabbit } = await serve(() => of(++runs, 'more'));
  rabbit.stream('', 'calls', null);
  const stream = rabbit.stream('', 'calls', null);

  expect(await all(stream.pipe(take(1)))).toEqual([1]);
  expect(await all(stream)).toEqual([2, 'more']);
});

it('gives the items before an error, and then the error', async () => {
  const error = new RpcError('DRY', 'No more');
  const results = {
    observable: () =>
      concat(
        of(1, 2),
        throwError(() => error),
      ),
    async *iterable() {
      yield* [1, 2];
      throw error;
    },
  };
  const { rabbit } = await serve((kind: keyof typeof results) => results[kind]());

  for (const kind of Object.keys(results)) {
    expect(await outcomeOf(rabbit.stream('', 'calls', kind))).toMatchObject({
      items: [1, 2],
      error: { code: 'DRY', message: 'No more' },
    });
  }
});

it('ends with INTERNAL at an item that cannot be encoded, and gives none after it', async () => {
  const { rabbit, logs } = await serve(() => of(1, 2n, 3));

  expect(await outcomeOf(rabbit.stream('', 'calls', null))).toMatchObject({
    items: [1],
    error: { code: 'INTERNAL' },
  });
  expect(logs).toContainEqual(expect.stringContaining('BigInt'));
});

it("keeps the order of items whose contract's checks end out of order", async () => {
  const reply = z.number().refine((n) => (n === 1 ? setImmediate(true) : Promise.resolve(true)));
  const message = defineRpc({ exchange: '', routingKey: 'calls', request: z.null(), reply });
  const { rabbit } = await serve(() => of(1, 2, 3), { handler: { message } as object });

  expect(await all(rabbit.stream('', 'calls', null))).toEqual([1, 2, 3]);
});

it('times out between items, not over the whole stream', async () => {
  const { rabbit } = await serve(
    async function* (_, ctx) {
      const past = Number(ctx.headers['x-warren-deadline']) + 100;
      while (Date.now() < past) yield await setTimeout(20, 'tick');
      yield ctx.signal.aborted ? 'aborted' : 'alive';
    },
    { middleware: { publish: [(_, next) => next()] } },
  );

  expect(await lastValueFrom(rabbit.stream('', 'calls', null, { timeout: 2000 }))).toBe('alive');
});

it("is RPC_TIMEOUT when the items stop, and the handler's Observable is unsubscribed", async () => {
  const unsubscribed = deferred();
  const { rabbit } = await serve(() => concat(of(1), NEVER).pipe(finalize(unsubscribed.resolve)));

  expect(await outcomeOf(rabbit.stream('', 'calls', null, { timeout: 2000 }))).toMatchObject({
    items: [1],
    error: { code: 'RPC_TIMEOUT' },
  });
  await unsubscribed.promise;
});

it("ends with ABORTED at the caller's signal", async () => {
  const release = deferred();
  const { rabbit } = await serve(async function* () {
    yield 1;
    await release.promise;
  });
  const controller = new AbortController();

  const stream = rabbit.stream('', 'calls', null, { signal: controller.signal });

  await expect(stream.forEach(() => controller.abort('enough'))).rejects.toMatchObject({
    code: 'ABORTED',
    written: true,
    cause: 'enough',
  });
  release.resolve();
});
