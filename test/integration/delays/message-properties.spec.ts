import { RabbitConsumers, type RabbitContext } from 'nestjs-warren';
import { expect, it } from 'vitest';
import { upTo } from '../../support/failure.js';
import { startShop } from '../publishing/orders-app.js';
import { brokerUrl, unique } from '../../support/index.js';
import { ladder, listen } from '../../support/delay-ladder.js';

it('gives high priorities their own wait queues, so they hold up no expiry', async () => {
  const { app, rabbit, broker } = await startShop();
  const arrived = await listen(app, 'orders');

  await Promise.all([0, 4, 5].map((priority) => rabbit.send('orders', 0, { delay: '1000s', priority })));
  await Promise.all(upTo(10).map((priority) => rabbit.send('orders', priority, { delay: 30, priority })));

  expect(await broker.count(ladder('wait.1000000'))).toBe(2);
  expect(await broker.count(ladder('wait.1000000.high'))).toBe(1);
  for (const { payload, ctx } of await arrived(10)) expect(ctx.properties.priority).toBe(payload);
});

it('delays a message again that still has the headers of its previous delay', async () => {
  const { app, rabbit } = await startShop();
  const arrived = await listen(app, 'orders');
  await rabbit.send('orders', 'first', { delay: 111 });
  const [first] = await arrived(1);
  expect(first?.ctx.headers['x-death']).toHaveLength(4);

  await rabbit.send('orders', 'second', { delay: 11, headers: first?.ctx.headers });

  const { headers } = (await arrived(2))[1]!.ctx;
  expect(headers['x-death']).toHaveLength(3);
  expect(headers).not.toHaveProperty('x-warren-delay-2');
});

it('retries without the expiration and the user id of the original, and does not follow its CC', async () => {
  const retry = { delays: [1, 310, 310] };
  const { app, broker } = await startShop({ queues: { jobs: { retry } } });
  const runs: { ctx: RabbitContext; at: number }[] = [];
  await app.get(RabbitConsumers).subscribe('jobs', (_, ctx) => {
    runs.push({ ctx, at: Date.now() });
    throw new Error('not yet');
  });
  const userId = decodeURIComponent(new URL(brokerUrl).username);

  await broker.send(unique('jobs'), 1, { expiration: 60_000, userId, CC: [unique('orders')] });

  const parked = await broker.take(unique('jobs.dlq'));
  expect(runs[0]?.ctx.properties).toMatchObject({ expiration: '60000', userId });
  expect(runs[3]!.at - runs[2]!.at).toBeGreaterThanOrEqual(310);
  for (const { properties } of [runs[1]!.ctx, parked]) {
    expect([properties.expiration, properties.userId]).toEqual([undefined, undefined]);
  }
  // The retry keeps the CC header, which the queue needs for dead-lettering.
  expect([runs[1]!.ctx.headers.CC, parked.headers.CC]).toEqual([[unique('orders')], undefined]);
  expect(await broker.count(unique('orders'))).toBe(1);
});
