import { gzipSync } from 'node:zlib';
import { type Codec, type PublishMiddleware, RabbitConsumers } from 'nestjs-warren';
import { describe, expect, it } from 'vitest';
import { deferred } from '../../../src/util/async.js';
import { unique } from '../../support/index.js';
import { failureOf } from '../../support/failure.js';
import { startShop } from './orders-app.js';

const startWith = (...publish: PublishMiddleware[]) => startShop({}, { middleware: { publish } });

describe('publish middleware', () => {
  it('wraps every way to publish, the first outermost, and sees the address before a delay', async () => {
    const steps: string[] = [];
    const named =
      (name: string): PublishMiddleware =>
      async (message, next) => {
        steps.push(`${name} ${message.routingKey}`);
        message.properties.headers[name] = true;
        await next();
        steps.push(`${name} done`);
      };
    const { rabbit, broker } = await startWith(named('outer'), named('inner'));

    await rabbit.publish('events', 'order.a', 1, { delay: 1 });
    expect(steps).toEqual(['outer order.a', 'inner order.a', 'inner done', 'outer done']);
    await rabbit.publishBatch([{ exchange: 'events', routingKey: 'order.b', payload: 2 }]);
    await rabbit.transaction((tx) => tx.send('orders', 3));

    for (const { headers } of await broker.takeMany(unique('orders'), 3)) {
      expect(headers).toMatchObject({ outer: true, inner: true });
    }
  });

  it('may set an expiration as a number', async () => {
    const { rabbit, broker } = await startWith((message, next) => {
      Object.assign(message.properties, { expiration: 60_000 });
      return next();
    });

    await rabbit.send('orders', 1);

    expect((await broker.take(unique('orders'))).properties.expiration).toBe('60000');
  });

  it('stops a message by throwing, and the caller gets that error', async () => {
    const veto = new Error('no tenant');
    const { rabbit, received } = await startWith(() => Promise.reject(veto));

    await expect(rabbit.send('orders', 1)).rejects.toBe(veto);
    expect(await received()).toEqual([]);
  });

  it.each<[string, PublishMiddleware, string]>([
    ['skips next', async () => {}, 'NOT_SENT'],
    ['does not await next', async (_, next) => void next(), 'UNROUTABLE'],
    ['swallows the error', (_, next) => next().catch(() => {}), 'UNROUTABLE'],
    ['spoils a header', ({ properties }, next) => ((properties.headers.n = NaN), next()), 'INVALID_MESSAGE'],
  ])('cannot fake a confirm when it %s', async (_, middleware, code) => {
    const { rabbit } = await startWith(middleware, async (_message, next) => next());

    expect(await failureOf(rabbit.publish('events', 'unbound', 1))).toMatchObject({ code });
  });

  it('cannot shorten a delay by setting an expiration', async () => {
    const { rabbit } = await startWith(({ properties }, next) => ((properties.expiration = '1'), next()));

    expect(await failureOf(rabbit.send('orders', 1, { delay: '1h' }))).toMatchObject({
      code: 'INVALID_MESSAGE',
    });
  });

  it('is bound by the deadline and the signal, and sends nothing afterwards', async () => {
    const door = deferred();
    const { rabbit, received } = await startWith((_, next) => door.promise.then(next));

    const failures = await Promise.all([
      failureOf(rabbit.send('orders', 1, { timeout: 20 })),
      failureOf(rabbit.send('orders', 2, { signal: AbortSignal.timeout(20) })),
    ]);
    door.resolve();
    await rabbit.send('orders', 3);

    expect(failures).toMatchObject([
      { code: 'NOT_SENT', message: expect.stringContaining('did not call next() within 20 ms') },
      { code: 'ABORTED', written: false },
    ]);
    expect(await received()).toEqual([3]);
  });

  it('does not hold a confirmed call past its signal', async () => {
    const controller = new AbortController();
    const { rabbit, received } = await startWith(async (_, next) => {
      await next();
      controller.abort();
      await new Promise(() => {});
    });

    await rabbit.send('orders', 1, { signal: controller.signal });

    expect(await received()).toEqual([1]);
  });
});

describe('from one app to another', () => {
  it('carries each kind of payload through its codec and gzip', async () => {
    const csv: Codec = {
      encode: (cells) => Buffer.from((cells as string[]).join(',')),
      decode: (content) => content.toString().split(','),
    };
    const gzip: PublishMiddleware = (message, next) => {
      message.content = gzipSync(message.content);
      message.properties.contentEncoding = 'gzip';
      return next();
    };
    const options = { codecs: { 'text/csv': csv }, middleware: { publish: [gzip] } };
    const { app, rabbit } = await startShop({}, options);
    const handled: unknown[] = [];
    await app.get(RabbitConsumers).subscribe('orders', (payload) => void handled.push(payload));
    const cases: [unknown, string?][] = [
      [{ id: 1 }],
      [null],
      [undefined],
      [Buffer.from([0, 255])],
      ['plain', 'text/plain'],
      [['a', 'b'], 'text/csv'],
    ];

    for (const [payload, contentType] of cases) await rabbit.send('orders', payload, { contentType });

    await expect.poll(() => handled).toEqual(cases.map(([payload]) => payload));
  });
});
