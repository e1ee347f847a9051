import { Injectable } from '@nestjs/common';
import { RabbitAdmin, Subscribe } from 'nestjs-warren';
import { expect, it } from 'vitest';
import { managed, testVhost } from '../../support/test-vhost.js';

class PaymentFailed extends Error {}

@Injectable()
class Orders {
  @Subscribe('orders')
  chargeCard(id: number) {
    throw id === 1 ? new PaymentFailed('No charge', { cause: new Error('ECONNREFUSED') }) : 'Other';
  }
}

it("shows an error's class, causes and stack, and searches all but the stack", async () => {
  const { warren, startApp, broker } = await testVhost({ queues: { orders: { retry: false } } });
  const { app, rabbit } = await startApp(Orders);
  for (const id of [1, 2]) await rabbit.send('orders', id);
  await expect.poll(() => broker.count('orders.dlq')).toBe(2);
  const parked = app.get(RabbitAdmin).deadLetters('orders');

  for (const match of ['ECONNREFUSED', 'PaymentFailed']) {
    expect(await parked.list({ match })).toMatchObject([{ errorType: 'PaymentFailed' }]);
  }
  expect(await parked.discard({ match: 'chargeCard' })).toBe(0);
  expect((await warren('dlq', 'list', 'orders')).stdout).toMatch(
    /^ {2}PaymentFailed: No charge.*ECONNREFUSED/m,
  );
  expect((await warren('dlq', 'list', 'orders', '--stack')).stdout).toMatch(/^ +at .*chargeCard/m);
});

it('replays nothing into a queue that may have reached its maxLengthBytes', async () => {
  const { warren, broker, fill, drain } = await testVhost({ queues: { orders: { maxLengthBytes: 3 } } });
  await warren('apply');
  await fill('orders', 3);
  await broker.send('orders.dlq', 9);

  expect(await warren('dlq', 'replay', 'orders')).toMatchObject({ code: 2 });

  expect([await drain('orders'), await drain('orders.dlq')]).toEqual([[0, 1, 2], [9]]);
});

it('uses no parking queue in any command with parkIn: false', async () => {
  const orders = { type: 'quorum', parkIn: false, retry: false } as const;
  const { warren, broker, names } = await testVhost({ queues: { orders } });
  await (await broker.channel()).assertQueue('orders');

  const offline = await Promise.all([warren('check', '--strict'), warren('graph'), warren('asyncapi')]);
  for (const result of offline)
    expect(result).toMatchObject({ code: 0, stdout: expect.not.stringMatching(/dlq|undefined/) });
  expect(await warren('migrate', 'orders', '--yes', ...managed)).toMatchObject({ code: 0 });
  expect((await warren('dlq', 'list', 'orders')).stderr).toContain('has parkIn: false');
  expect(await names('queues')).toEqual(['orders']);
});
