import { type QueueConfig, RabbitConsumers, RabbitHealthIndicator, RabbitMonitor } from 'nestjs-warren';
import { expect, it } from 'vitest';
import { handlerOf } from '../../support/handler-provider.js';
import { startApp, startProxy } from '../../support/index.js';

async function startInstance(queue: QueueConfig, url?: string) {
  const handled: unknown[] = [];
  const { app, rabbit, close } = await startApp({
    config: {
      ...(url && { connection: { url } }),
      queues: { ledger: { singleActiveConsumer: true, ...queue } },
    },
    providers: [handlerOf('ledger', (payload) => void handled.push(payload))],
  });
  const status = () => app.get(RabbitMonitor).status().consumers[0]!;
  return { app, rabbit, close, handled, status, activity: () => status().activity };
}

it.each(['classic', 'quorum'] as const)('tells standby from active on a %s queue', async (type) => {
  const first = await startInstance({ type });
  const second = await startInstance({ type });
  await second.rabbit.send('ledger', 1);
  await expect.poll(() => first.handled).toEqual([1]);

  expect(first.status()).toMatchObject({ state: 'running', activity: 'active' });
  expect(second.status()).toMatchObject({ state: 'running', activity: 'standby' });
  expect(second.app.get(RabbitHealthIndicator).isHealthy().rabbitmq.status).toBe('up');

  await first.app.get(RabbitConsumers).pause('ledger');
  expect(first.status()).not.toHaveProperty('activity');
  await expect
    .poll(async () => {
      await second.rabbit.send('ledger', 2);
      return second.activity();
    })
    .toBe('active');

  await first.app.get(RabbitConsumers).resume('ledger');
  expect(first.status()).toMatchObject({ state: 'running', activity: 'standby' });
});

it('notices a takeover on an idle classic queue, and that it is on standby after a reconnect', async () => {
  const proxy = await startProxy();
  const first = await startInstance({ type: 'classic' }, proxy.url);
  await expect.poll(first.activity).toBe('active');
  const second = await startInstance({ type: 'classic' });
  expect(second.activity()).toBe('standby');

  proxy.refuse();
  proxy.cut();
  await expect.poll(second.activity).toBe('active');
  proxy.heal();

  await expect.poll(first.status).toMatchObject({ state: 'running', activity: 'standby' });
});

it("does not trust a count of 1 on a quorum queue, even if another service's file calls it classic", async () => {
  const owner = await startInstance({ type: 'quorum' });
  const guest = await startInstance({ type: 'classic', declare: false, parkIn: false });

  expect([owner.activity(), guest.activity()]).toEqual(['unknown', 'standby']);
  await guest.rabbit.send('ledger', 1);
  await expect.poll(owner.activity).toBe('active');
  expect(guest.activity()).toBe('standby');
});

it('reports no activity for an ordinary queue', async () => {
  const { status } = await startInstance({ singleActiveConsumer: false });

  expect(status()).not.toHaveProperty('activity');
});
