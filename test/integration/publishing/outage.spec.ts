import { getEventListeners } from 'node:events';
import { describe, expect, it } from 'vitest';
import { unique } from '../../support/index.js';
import { failureOf, upTo } from '../../support/failure.js';
import { startShop, startShopBehindProxy } from './orders-app.js';

describe('the deadline', () => {
  it('is NOT_SENT while the broker is down, and the message is never sent later', async () => {
    const { rabbit, proxy, goDown, received } = await startShopBehindProxy();
    await goDown();

    const failures = await Promise.all([
      failureOf(rabbit.send('orders', 'direct', { timeout: 50 })),
      failureOf(rabbit.send('orders', 'delayed', { timeout: 50, delay: 1 })),
      failureOf(rabbit.transaction((tx) => tx.send('orders', 'committed', { timeout: 50 }))),
    ]);
    proxy.heal();
    await rabbit.transaction((tx) => tx.send('orders', 'after'));
    await rabbit.send('orders', 'last', { delay: 1 });

    for (const { code, message } of failures) {
      expect(`${code} ${message}`).toMatch(/^NOT_SENT .*within 50 ms: there is no connection/);
    }
    const seen: unknown[] = [];
    await expect.poll(async () => (seen.push(...(await received())), seen)).toContain('last');
    expect(seen).toEqual(['after', 'last']);
  });

  it('names the target of a delayed message, and not the ladder', async () => {
    const { rabbit, goDown } = await startShopBehindProxy();
    await goDown();
    const options = { delay: '1h', timeout: 20 };

    const sent = await failureOf(rabbit.send('orders', 1, options));
    const published = await failureOf(rabbit.publish('events', 'order.paid', 1, options));

    expect(sent.message).toContain(`to queue "${unique('orders')}" (delayed)`);
    expect(published.message).toContain(`to exchange "${unique('events')}" with key "order.paid" (delayed)`);
  });

  it('is UNCONFIRMED for a message that was written and not answered', async () => {
    const { rabbit, proxy, broker } = await startShopBehindProxy();
    proxy.stall('toClient');

    const failure = await failureOf(rabbit.send('orders', 'unanswered', { timeout: 50 }));
    proxy.heal();

    expect(failure).toMatchObject({
      code: 'UNCONFIRMED',
      message: expect.stringMatching(/may have arrived/),
    });
    expect((await broker.take(unique('orders'))).json).toBe('unanswered');
  });
});

describe('a cut connection', () => {
  it('has the lost messages sent again in order, ahead of newer ones', async () => {
    const { rabbit, proxy, received } = await startShopBehindProxy();
    proxy.swallow('toBroker');
    const lost = upTo(50).map((n) => rabbit.send('orders', n));
    await expect.poll(() => proxy.swallowed('toBroker')).toBeGreaterThan(0);

    proxy.cut();
    proxy.heal();
    await Promise.all([...lost, ...upTo(50).map((n) => rabbit.send('orders', 50 + n))]);

    expect(await received()).toEqual(upTo(100));
  });

  it('repeats a message whose confirm was lost, under the same id', async () => {
    const { rabbit, proxy, broker } = await startShopBehindProxy();
    proxy.swallow('toClient');
    const call = rabbit.send('orders', 'twice');
    await expect.poll(() => broker.count(unique('orders'))).toBe(1);

    proxy.cut();
    proxy.heal();
    const { messageId } = await call;

    const copies = await broker.takeMany(unique('orders'), 2);
    expect(copies.map(({ properties }) => properties.messageId)).toEqual([messageId, messageId]);
  });
});

describe('the publish buffer', () => {
  it.each([
    ['maxPending', { maxPending: 3 }],
    ['maxPendingBytes', { maxPendingBytes: 3500 }],
  ])('rejects a message beyond publish.%s without waiting, and has room again later', async (key, bound) => {
    const { rabbit, proxy, goDown, received } = await startShopBehindProxy({ publish: bound });
    const send = (n: number) => rabbit.send('orders', n, { headers: { ballast: 'x'.repeat(1000) } });
    await goDown();

    const held = upTo(3).map(send);
    const failure = await failureOf(send(99));
    proxy.heal();
    await Promise.all(held);
    await send(3);

    expect(failure).toMatchObject({ code: 'NOT_SENT', message: expect.stringContaining(`publish.${key} (`) });
    expect(await received()).toEqual(upTo(4));
  });

  it('is flushed at shutdown, after which nothing is sent', async () => {
    const { rabbit, close, received } = await startShop();

    const calls = upTo(20).map((n) => rabbit.send('orders', n));
    await close();

    await Promise.all(calls);
    expect(await failureOf(rabbit.send('orders', 'late'))).toMatchObject({ code: 'NOT_SENT' });
    expect(await received()).toEqual(upTo(20));
  });
});

describe('a signal', () => {
  it('cancels a message that was not written yet', async () => {
    const { rabbit, proxy, goDown, received } = await startShopBehindProxy();
    const controller = new AbortController();
    await goDown();

    const waiting = failureOf(rabbit.send('orders', 1, { signal: controller.signal }));
    controller.abort('changed my mind');
    const tooLate = failureOf(rabbit.send('orders', 2, { signal: controller.signal }));
    proxy.heal();
    await rabbit.send('orders', 3);

    const expected = { code: 'ABORTED', written: false, cause: 'changed my mind' };
    expect(await Promise.all([waiting, tooLate])).toMatchObject([expected, expected]);
    expect(await received()).toEqual([3]);
  });

  it('reports when the message was already written', async () => {
    const { rabbit, proxy, broker } = await startShopBehindProxy();
    const controller = new AbortController();
    proxy.stall('toClient');
    const call = failureOf(rabbit.send('orders', 1, { signal: controller.signal }));
    await broker.take(unique('orders'));

    controller.abort();
    proxy.heal();

    expect(await call).toMatchObject({ code: 'ABORTED', written: true });
  });

  it('gets one listener, however many calls share it, and ends them all', async () => {
    const { rabbit } = await startShop();
    const controller = new AbortController();
    const { signal } = controller;

    const calls = upTo(50).map((n) => failureOf(rabbit.send('orders', n, { signal })));
    expect(getEventListeners(signal, 'abort')).toHaveLength(1);
    controller.abort();

    expect(new Set((await Promise.all(calls)).map(({ code }) => code))).toEqual(new Set(['ABORTED']));
  });
});
