import { Injectable } from '@nestjs/common';
import { Subscribe, type RabbitConfig } from 'nestjs-warren';
import { describe, expect, it } from 'vitest';
import { managed, testVhost } from '../../support/test-vhost.js';

@Injectable()
class Failing {
  @Subscribe('orders')
  handle() {
    throw new Error('Out of stock');
  }
}

describe('warren apply', () => {
  it('declares everything that an app with declare: false needs to delay, retry and park', async () => {
    const { warren, startApp, broker, definitions } = await testVhost({
      declare: false,
      exchanges: { events: {} },
      queues: {
        orders: { retry: { delays: [12] }, bindings: [{ exchange: 'events', routingKey: 'order.*' }] },
      },
    });
    await expect(startApp(Failing)).rejects.toMatchObject({ code: 'TOPOLOGY_MISMATCH' });

    const { code, json } = await warren('apply', '--max-delay', '2ms', '--json');

    expect(code).toBe(0);
    expect(json().created).toContainEqual({ kind: 'queue', name: 'orders.dlq' });
    const applied = await definitions();
    const { rabbit } = await startApp(Failing);
    await rabbit.publish('events', 'order.placed', {}, { delay: 1 });
    await rabbit.send('orders', {}, { delay: 2, priority: 9 });
    for (const { headers } of await broker.takeMany('orders.dlq', 2)) {
      expect(headers).toMatchObject({ 'x-warren-attempts': 2, 'x-exception-message': 'Out of stock' });
    }
    expect(await definitions()).toEqual(applied);
    expect(await warren('diff', '--max-delay', '2ms', ...managed)).toMatchObject({ code: 0 });
    expect((await warren('apply', '--max-delay', '2ms')).stdout).toBe(
      'Created 0 objects; everything is declared.\n',
    );
  });

  it('declares the shortest wait queue for a retry without delay, and restores exchanges lost in a restart', async () => {
    const { warren, broker, definitions, names } = await testVhost({
      queues: { orders: { retry: { delays: [0] } } },
    });
    await warren('apply');
    const applied = await definitions();
    for (const name of ['sink', 'orphans']) await broker.deleteExchange(`warren.delay.v1.${name}`);
    expect(await definitions()).not.toEqual(applied);

    await warren('apply');

    expect(await definitions()).toEqual(applied);
    expect(await names('queues')).toEqual(
      expect.arrayContaining(['warren.delay.v1.wait.1', 'warren.delay.v1.gate.queue.orders']),
    );
  });

  it('continues past a queue that differs, deletes nothing, and suggests warren migrate', async () => {
    const config: RabbitConfig = {
      defaults: { retry: false },
      queues: { orders: { messageTtl: '1h' }, invoices: {}, cache: { perInstance: true } },
    };
    const { warren, broker, fill, names } = await testVhost(config);
    for (const queue of ['orders', 'stray']) await (await broker.channel()).assertQueue(queue);
    await fill('orders', 3);

    const { code, stdout } = await warren('apply');

    expect(code).toBe(1);
    expect(stdout).toMatch(/failed .*x-message-ttl.*warren migrate/);
    expect(await names('queues')).toEqual(['invoices', 'invoices.dlq', 'orders', 'orders.dlq', 'stray']);
    expect(await broker.count('orders')).toBe(3);
  });

  it('refuses a --max-delay that is not a duration', async () => {
    const { warren } = await testVhost();
    expect(await warren('apply', '--max-delay', 'soon')).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('at most 366d'),
    });
  });
});
