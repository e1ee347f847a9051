import type { RabbitTransaction } from 'nestjs-warren';
import { expect, it } from 'vitest';
import { unique } from '../../support/index.js';
import { failureOf, upTo } from '../../support/failure.js';
import { startShop, startShopBehindProxy } from './orders-app.js';

it('shows nothing before the commit, then everything in order, and gives the result of the work', async () => {
  const { rabbit, received } = await startShop();

  const seenMeanwhile = await rabbit.transaction(async (tx) => {
    await tx.publish('events', 'order.paid', 1);
    void tx.send('orders', 2);
    return received();
  });

  expect(seenMeanwhile).toEqual([]);
  expect(await received()).toEqual([1, 2]);
  expect(await rabbit.transaction(() => 'empty')).toBe('empty');
});

it('sends nothing when the work throws, a message is invalid, an exchange is missing or a signal fired', async () => {
  const { rabbit, received } = await startShop();
  const afterOneMessage = (spoil: (tx: RabbitTransaction) => void) =>
    rabbit.transaction((tx) => {
      void tx.send('orders', 'staged');
      spoil(tx);
    });
  const mine = new Error('out of stock');

  await expect(
    afterOneMessage(() => {
      throw mine;
    }),
  ).rejects.toBe(mine);
  const failures = await Promise.all([
    failureOf(afterOneMessage((tx) => void tx.send('orders', 1n))),
    failureOf(afterOneMessage((tx) => void tx.publish(unique('absent'), 'key', 1))),
    failureOf(afterOneMessage((tx) => void tx.send('orders', 1, { signal: AbortSignal.abort() }))),
  ]);

  expect(failures.map(({ code }) => code)).toEqual(['INVALID_MESSAGE', 'REFUSED', 'ABORTED']);
  expect(await received()).toEqual([]);
});

it.each([
  ['absent', 'UNROUTABLE', /The rest of the transaction was committed/],
  ['full', 'REFUSED', /the other queues kept their messages/],
])('is not atomic when a queue is %s, and says so', async (queue, code, fate) => {
  const { rabbit, received } = await startShop();

  const failure = await failureOf(
    rabbit.transaction((tx) => Promise.all([tx.send('orders', 1), tx.send(unique(queue), 2)])),
  );

  expect(failure).toMatchObject({ code, message: expect.stringMatching(fate) });
  await expect.poll(received).toEqual([1]);
});

it('keeps concurrent transactions apart', async () => {
  const { rabbit, received } = await startShop();

  await Promise.allSettled(
    upTo(20).map((n) =>
      rabbit.transaction(async (tx) => {
        await tx.send('orders', n);
        if (n >= 10) await tx.publish(unique('absent'), 'key', n);
      }),
    ),
  );

  expect((await received()).toSorted((a, b) => a - b)).toEqual(upTo(10));
});

it('refuses a publish after the work has ended', async () => {
  const { rabbit } = await startShop();
  const leaked = await rabbit.transaction((tx) => tx);

  expect(await failureOf(leaked.send('orders', 1))).toMatchObject({ code: 'NOT_SENT' });
});

it('ends a waiting commit when the signal of one of its messages fires', async () => {
  const { rabbit, goDown } = await startShopBehindProxy();
  await goDown();

  const call = rabbit.transaction((tx) => tx.send('orders', 1, { signal: AbortSignal.timeout(50) }));

  expect(await failureOf(call)).toMatchObject({ code: 'ABORTED', written: false });
});
