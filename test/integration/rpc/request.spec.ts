import { HttpException, NotFoundException } from '@nestjs/common';
import { RpcException } from '@nestjs/microservices';
import { PermanentError, RabbitError, RpcError } from 'nestjs-warren';
import { EMPTY, of } from 'rxjs';
import { describe, expect, it, onTestFinished } from 'vitest';
import { z } from 'zod';
import { deferred } from '../../../src/util/async.js';
import { observe, unique } from '../../support/index.js';
import { failureOf, serve, startCaller, untilAborted } from './rpc-app.js';

describe('a reply', () => {
  it('to a caller whose node is down holds up no other publish', async () => {
    const handled = deferred();
    const { rabbit } = await serve(() => handled.resolve(), {
      config: { publish: { timeout: '1h' }, queues: { calls: {}, other: {} }, shutdown: { timeout: '1s' } },
    });
    const ofNoNode =
      'amq.rabbitmq.reply-to.g1h2AA5yZXBseUA1MTMyOTMzMgAABLgAAAAAay+BVg==.7q240Ep1DxBihwzCGe/KDw==';

    await (await observe()).send(unique('calls'), 1, { replyTo: ofNoNode });
    await handled.promise;

    for (const payload of [1, 2, 3])
      await expect(rabbit.send('other', payload, { timeout: '20s' })).resolves.toHaveProperty('messageId');
  });

  it('arrives as it left, also when it is falsy, null or undefined', async () => {
    const { rabbit } = await serve((payload) => payload);
    const values = [{ a: [1] }, 'text', '', 0, false, null, undefined, Buffer.from([0, 255]), { error: {} }];

    const replies = await Promise.all(values.map((value) => rabbit.request('', 'calls', value)));

    expect(replies).toStrictEqual(values);
  });

  it('is the value of a promise, or the last one of an Observable or an async iterable', async () => {
    const results = {
      promise: () => Promise.resolve(3),
      observable: () => of(1, 2, 3),
      empty: () => EMPTY,
      async *iterable() {
        yield* [1, 2, 3];
      },
    };
    const { rabbit } = await serve((kind: keyof typeof results) => results[kind]());

    const replies = await Promise.all(Object.keys(results).map((kind) => rabbit.request('', 'calls', kind)));

    expect(replies).toEqual([3, 3, undefined, 3]);
  });

  it('comes back through an exchange, and the handler sees the options', async () => {
    const { rabbit } = await serve(
      (_, { routingKey, headers, messageId }) => [routingKey, headers.tenant, messageId],
      {
        config: {
          exchanges: { api: {} },
          queues: { calls: { bindings: [{ exchange: 'api', routingKey: 'coupon.*' }] } },
        },
      },
    );

    const reply = await rabbit.request('api', 'coupon.check', 1, {
      headers: { tenant: 'a' },
      messageId: 'm',
    });

    expect(reply).toEqual(['coupon.check', 'a', 'm']);
  });

  it('comes under the longest timeout too, which the broker would refuse as an expiration', async () => {
    const { rabbit } = await serve((_, { signal }) => signal.aborted);

    expect(await rabbit.request('', 'calls', 1, { timeout: Number.MAX_SAFE_INTEGER })).toBe(false);
  });

  it('reaches each of thousands of concurrent callers, who leave no timer and cause no warning', async () => {
    const { rabbit } = await serve((n: number) => n * 2, {
      config: { queues: { calls: { prefetch: 200 } } },
    });
    const { signal } = new AbortController();
    const warnings: Error[] = [];
    const onWarning = (warning: Error) => warnings.push(warning);
    process.on('warning', onWarning);
    onTestFinished(() => void process.off('warning', onWarning));
    const timers = () => process.getActiveResourcesInfo().filter((kind) => kind === 'Timeout').length;
    const numbers = Array.from({ length: 2000 }, (_, n) => n);

    const before = timers();

    const calls = numbers.map((n) => rabbit.request('', 'calls', n, { signal, timeout: '5m' }));
    expect(timers()).toBeGreaterThan(before);

    expect(await Promise.all(calls)).toEqual(numbers.map((n) => n * 2));
    await expect.poll(timers).toBeLessThan(before + 20);
    expect(warnings).toEqual([]);
  });
});

describe('an error', () => {
  it('keeps what an RpcError, an RpcException or an HttpException says', async () => {
    const cases: [unknown, object][] = [
      [
        new RpcError('EXPIRED', 'Too late', { id: 7 }),
        { code: 'EXPIRED', message: 'Too late', details: { id: 7 } },
      ],
      [new RpcException('No stock'), { code: 'RPC_EXCEPTION', message: 'No stock', details: undefined }],
      [
        new RpcException({ code: 5, message: 'Gone' }),
        { code: '5', message: 'Gone', details: { code: 5, message: 'Gone' } },
      ],
      [
        new NotFoundException('No coupon'),
        { code: 'NOT_FOUND', message: 'No coupon', details: { statusCode: 404 } },
      ],
      [new HttpException('Odd', 499), { code: 'HTTP_499', message: 'Odd' }],
    ];
    const { rabbit, logs } = await serve((index: number) => Promise.reject(cases[index]![0]));

    for (const [index, [, expected]] of cases.entries()) {
      const error = await failureOf(rabbit.request('', 'calls', index));
      expect(error).toBeInstanceOf(RpcError);
      expect(error).toMatchObject(expected);
    }
    expect(logs.filter((line) => !line.startsWith('log:'))).toEqual([]);
  });

  it('of any other kind is INTERNAL, stays in the log, and is neither retried nor parked', async () => {
    const thrown = [
      new Error('secret 0'),
      new PermanentError('secret 1'),
      new RabbitError('REFUSED', 'secret 2'),
      'secret 3',
    ];
    const runs: number[] = [];
    const { rabbit, logs, close } = await serve(
      (index: number) => {
        runs.push(index);
        throw thrown[index];
      },
      { config: { queues: { calls: { retry: { delays: [1] } } } } },
    );

    for (const index of thrown.keys()) {
      const error = await failureOf(rabbit.request('', 'calls', index));
      expect(error).toMatchObject({ code: 'INTERNAL', details: undefined });
      expect(error.message).not.toContain('secret');
      expect(logs).toContainEqual(
        expect.stringMatching(`^error: Request .* failed: (RabbitError: )?secret ${index}`),
      );
    }

    await close();
    const broker = await observe();
    expect(runs).toEqual([0, 1, 2, 3]);
    expect([await broker.count(unique('calls')), await broker.count(unique('calls.dlq'))]).toEqual([0, 0]);
  });

  it('still arrives when the result, or its own details, cannot be sent', async () => {
    const { rabbit } = await serve(
      (kind) => {
        if (kind === 'details') throw new RpcError('ODD', 'Odd details', { big: 1n });
        return kind === 'large' ? 'x'.repeat(5000) : 1n;
      },
      { config: { limits: { messageBytes: 4096 } } },
    );

    await expect(rabbit.request('', 'calls', 'result')).rejects.toMatchObject({ code: 'INTERNAL' });
    await expect(rabbit.request('', 'calls', 'large')).rejects.toMatchObject({ code: 'INTERNAL' });
    await expect(rabbit.request('', 'calls', 'details')).rejects.toMatchObject({
      code: 'ODD',
      message: 'Odd details',
      details: undefined,
    });
  });

  it('is BAD_REQUEST, with the issues, for a payload that fails the schema', async () => {
    const { rabbit } = await serve((query) => query, {
      handler: { schema: z.object({ id: z.coerce.number() }) },
    });

    expect(await rabbit.request('', 'calls', { id: '7' })).toEqual({ id: 7 });
    await expect(rabbit.request('', 'calls', { id: 'x' })).rejects.toMatchObject({
      code: 'BAD_REQUEST',
      details: [expect.stringContaining('id: ')],
    });
  });

  it('is BAD_REQUEST for a body that cannot be decoded, whose bytes are parked', async () => {
    const { rabbit } = await serve(() => 'ran');

    const call = rabbit.request('', 'calls', Buffer.from('{oops'), { contentType: 'application/json' });

    await expect(call).rejects.toMatchObject({ code: 'BAD_REQUEST' });
    expect((await (await observe()).take(unique('calls.dlq'))).text).toBe('{oops');
  });

  it('also reaches the caller when the key of orderBy cannot be worked out', async () => {
    const { rabbit, logs } = await serve(() => 'ran', { handler: { orderBy: (order) => order.id } });

    const [broken, keyless] = await Promise.all(
      [Buffer.from('{oops'), null].map((payload) =>
        failureOf(rabbit.request('', 'calls', payload, { contentType: 'application/json' })),
      ),
    );

    expect([broken.code, keyless.code]).toEqual(['BAD_REQUEST', 'INTERNAL']);
    expect((await (await observe()).take(unique('calls.dlq'))).text).toBe('{oops');
    expect(logs).toContainEqual(expect.stringContaining("reading 'id'"));
    expect(await rabbit.request('', 'calls', { id: 1 })).toBe('ran');
  });

  it('is INTERNAL when middleware swallows it, or never lets the handler run', async () => {
    const { rabbit, logs } = await serve(() => Promise.reject(new Error('No good')), {
      middleware: { consume: [async (ctx, next) => (ctx.headers.skip ? undefined : next().catch(() => {}))] },
    });

    for (const skip of [false, true]) {
      await expect(rabbit.request('', 'calls', 1, { headers: { skip } })).rejects.toMatchObject({
        code: 'INTERNAL',
      });
    }
    expect(logs).toContainEqual(expect.stringContaining('Middleware ended the request without a reply'));
  });

  it("is INTERNAL when the handler passes the queue's timeout", async () => {
    const { rabbit, logs } = await serve((_, ctx) => untilAborted(ctx.signal), {
      config: { queues: { calls: { timeout: 50 } } },
    });

    await expect(rabbit.request('', 'calls', 1)).rejects.toMatchObject({ code: 'INTERNAL' });
    expect(logs.filter((line) => line.startsWith('error:'))).toEqual([
      expect.stringContaining('Server.answer did not finish within the timeout of 50 ms'),
    ]);
  });
});

describe('a request that nobody serves', () => {
  it('fails alone if it has no queue or no exchange, or cannot be encoded', async () => {
    const release = deferred<string>();
    const { rabbit } = await serve(() => release.promise);
    const neighbour = rabbit.request('', 'calls', 1, { timeout: '1m' });

    await expect(rabbit.request('', unique('nobody'), 1)).rejects.toMatchObject({ code: 'UNROUTABLE' });
    await expect(rabbit.request(unique('nowhere'), 'a', 1)).rejects.toMatchObject({ code: 'REFUSED' });
    await expect(rabbit.request('', 'calls', 1n)).rejects.toMatchObject({ code: 'INVALID_MESSAGE' });

    release.resolve('answered');
    expect(await neighbour).toBe('answered');
  });

  it('is RPC_TIMEOUT at rpc.timeout if its queue exists, and the broker then drops it', async () => {
    const { rabbit } = await startCaller({ rpc: { timeout: 1000 } });
    const broker = await observe();
    const startedAt = performance.now();

    const error = await failureOf(rabbit.request('', 'calls', 1));

    expect(performance.now() - startedAt).toBeGreaterThan(990);
    expect(error).toBeInstanceOf(RabbitError);
    expect(error).toMatchObject({ code: 'RPC_TIMEOUT', message: expect.stringContaining('1000 ms') });
    await expect.poll(() => broker.count(unique('calls'))).toBe(0);
  });
});

describe("the caller's signal", () => {
  it('sends nothing if it has already fired', async () => {
    const seen: unknown[] = [];
    const { rabbit } = await serve((payload) => seen.push(payload));

    const error = await failureOf(rabbit.request('', 'calls', 'aborted', { signal: AbortSignal.abort() }));
    await rabbit.request('', 'calls', 'next');

    expect(error).toMatchObject({ code: 'ABORTED', written: false });
    expect(seen).toEqual(['next']);
  });

  it('ends the wait, and the late reply reaches no other call', async () => {
    const [started, release] = [deferred(), deferred<string>()];
    const { rabbit } = await serve(
      (kind) => (kind === 'slow' ? (started.resolve(), release.promise) : 'own'),
      { config: { queues: { calls: { concurrency: 1 } } } },
    );
    const controller = new AbortController();
    const slow = failureOf(rabbit.request('', 'calls', 'slow', { signal: controller.signal }));
    await started.promise;

    controller.abort('changed my mind');

    expect(await slow).toMatchObject({ code: 'ABORTED', written: true, cause: 'changed my mind' });
    const next = rabbit.request('', 'calls', 'quick');
    release.resolve('late');
    expect(await next).toBe('own');
  });
});
