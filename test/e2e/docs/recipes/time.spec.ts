import { expect } from 'vitest';
import { observe, unique } from '../../../support/index.js';
import { payloadsIn, recipesOf, setVariable } from './run-recipe.js';

const recipe = recipesOf('time');

recipe('Queue TTL and message expiration', 'a shorter expiration wins', async (quotes) => {
  const { service } = await quotes.start();
  const broker = await observe();

  await service.offer(1, '50ms');
  await service.offer(2);

  await expect.poll(() => broker.count(unique('quotes'))).toBe(1);
  expect(await payloadsIn('quotes')).toEqual([2]);
});

recipe('Queue TTL and message expiration', 'a shorter queue TTL wins', async (quotes) => {
  setVariable('QUOTE_TTL', '50ms');
  const { service } = await quotes.start();
  const broker = await observe();

  await service.offer(1, '1h');

  await expect.poll(() => broker.count(unique('quotes'))).toBe(0);
});

recipe('A queue that expires', 'it stays while it is consumed, and then goes', async (preview) => {
  setVariable('PREVIEW_IDLE', '2s');
  const { rabbit, printed, close } = await preview.start();
  const broker = await observe();
  await rabbit.send('preview', 'later', { delay: '3s' });
  await expect.poll(() => printed).toEqual(['later']);

  await close();

  // A passive declare would reset the queue's expiry. A publish does not, and is returned once the queue is gone.
  let returned = false;
  (await broker.channel()).on('return', () => (returned = true));
  await expect
    .poll(() =>
      broker.send(unique('preview'), 1, { mandatory: true }).then(
        () => returned,
        () => false,
      ),
    )
    .toBe(true);
});

recipe('A TTL queue as a fixed delay', 'the message arrives, and not early', async (coupons) => {
  setVariable('LOCK_TIME', '500ms');
  const released = new Map<string, number>();
  const { service } = await coupons.start({
    releaseUnlessPaid: (coupon) => released.set(coupon, Date.now()),
  });
  const lockedAt = Date.now();

  await service.lock('SPRING');

  await expect.poll(() => released.get('SPRING') ?? 0).toBeGreaterThanOrEqual(lockedAt + 500);
});

recipe('`delay` and `deliverAt`', 'neither is early, or waits behind a longer one', async (reminders) => {
  const notified = new Map<string, number>();
  const { service } = await reminders.start({ notify: (text) => notified.set(text, Date.now()) });
  await service.remindIn('1000s', 'much later');

  const due = Date.now() + 1000;
  await Promise.all([service.remindIn('1s', 'in'), service.remindAt(new Date(due), 'at')]);

  await expect.poll(() => [...notified.keys()].toSorted()).toEqual(['at', 'in']);
  expect(Math.min(...notified.values())).toBeGreaterThanOrEqual(due);
});
