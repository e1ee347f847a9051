import type { QueueConfig, RabbitConfig } from 'nestjs-warren';
import { expect, it } from 'vitest';
import { unique } from '../../support/index.js';
import { onBothBrokers, payloadsOf } from '../transport/both-brokers.js';

const file = (orders: QueueConfig, onMismatch: 'warn' | 'fail' = 'warn'): RabbitConfig => ({
  onMismatch,
  exchanges: { shop: { type: 'fanout' } },
  queues: { orders: { bindings: [{ exchange: 'shop' }], ...orders } },
});

const deadLetter = { exchange: 'amq.fanout' };

onBothBrokers('onMismatch: warn', (setStage) => {
  it('uses the queue as it is, and parks what the broker would not dead-letter', async () => {
    const stage = await setStage();
    await (await stage.connect(file({}))).handle('orders', () => {}).then((unsubscribe) => unsubscribe());
    const wanted = { type: 'quorum', maxLength: 5, deadLetter } as const;
    await expect(stage.connect(file(wanted, 'fail'))).rejects.toMatchObject({ code: 'TOPOLOGY_MISMATCH' });

    const app = await stage.connect({ ...file(wanted), control: true });
    const [status] = (await app.runtime.control.status()).answers;
    expect(status!.mismatches.map(({ queue }) => queue)).toEqual([unique('orders'), unique('orders.dlq')]);
    expect(status!.mismatches[0]!.differences).toContain(
      'maxLength (x-max-length) is not set on the broker, and 5 in the configuration',
    );
    expect(app.runtime.plan.queues.get('orders')).toMatchObject({ type: 'classic', maxLength: undefined });

    await app.handle('orders', (_, ctx) => ctx.reject());
    stage.dropConnections();
    await stage.until(() => expect(app.events.filter((type) => type === 'consumer.started')).toHaveLength(2));
    await app.publish('shop', '', 'rejected');
    expect(payloadsOf(await app.take('orders.dlq', 1))).toEqual(['rejected']);
    expect(app.events).not.toContain('topology.failed');
  });

  it.for([
    [undefined, 2],
    [2, undefined],
    [2, 4],
  ])('follows %s partitions on the broker, where the file has %s', async ([onBroker, inFile]) => {
    const stage = await setStage();
    const old = await stage.connect(file({ type: 'quorum', partitions: onBroker }));
    const app = await stage.connect(file({ type: 'quorum', partitions: inFile }));
    const handled: string[] = [];
    await app.handle('orders', (order) => handled.push(order));
    expect(app.runtime.consumers.status()[0]!.partitions?.count).toBe(onBroker);
    expect(app.events).toContain('broker.warning');

    for (const from of [old, app]) {
      await from.publish('shop', '', 'published', { partitionKey: 'a' });
      await from.send('orders', ['sent'], { partitionKey: 'a' });
    }
    await stage.until(() => expect(handled).toEqual(['published', 'sent', 'published', 'sent']));
  });

  it('recreates a deleted queue as the file has it, and covers a queue that is declared at run time', async () => {
    const stage = await setStage();
    const old = await stage.connect({ queues: { orders: {}, late: {} } });
    const app = await stage.connect(file({ maxLength: 5 }));
    await app.runtime.declare({ config: { queues: { late: { name: unique('late'), maxLength: 5 } } } });
    const handled: string[] = [];
    await app.handle('orders', (order) => handled.push(order));

    await old.deleteQueue('orders');
    await stage.until(() => expect(app.runtime.plan.queues.get('orders')!.maxLength).toBe(5));
    await stage.until(async () => expect((await app.counts('orders')).consumers).toBe(1));
    await app.publish('shop', '', 'again');
    await stage.until(() => expect(handled).toEqual(['again']));
    await stage.connect(file({ maxLength: 5 }, 'fail'));
  });

  it('still refuses a queue that it cannot use safely, and an exchange of another type', async () => {
    const stage = await setStage();
    await stage.connect(file({}));
    const refused = [
      file({ type: 'stream' }),
      file({ deadLetter, parkIn: false }),
      { onMismatch: 'warn' as const, exchanges: { shop: {} } },
    ];
    for (const config of refused)
      await expect(stage.connect(config)).rejects.toMatchObject({ code: 'TOPOLOGY_MISMATCH' });
  });
});
