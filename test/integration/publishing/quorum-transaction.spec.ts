import type { RabbitEvent } from 'nestjs-warren';
import { expect, it } from 'vitest';
import { startApp, unique } from '../../support/index.js';

async function start() {
  const warnings: string[] = [];
  const note = (event: RabbitEvent) => {
    if (event.type === 'broker.warning') warnings.push(event.reason);
  };
  const { rabbit } = await startApp({
    config: {
      exchanges: { shop: {} },
      queues: {
        carts: { bindings: [{ exchange: 'shop', routingKey: 'cart.*' }] },
        orders: { type: 'quorum', bindings: [{ exchange: 'shop', routingKey: 'order.*' }] },
      },
    },
    middleware: { events: [note] },
  });
  return { rabbit, warnings };
}

it('warns once that a transaction does not report the refusal of a quorum queue', async () => {
  const { rabbit, warnings } = await start();
  await rabbit.publish('shop', 'order.placed', 1);
  await rabbit.transaction((tx) => tx.publish('shop', 'cart.filled', 1));
  expect(warnings).toEqual([]);

  await rabbit.transaction((tx) => tx.publish('shop', 'order.placed', 2));
  await rabbit.transaction((tx) => tx.send('orders', 3));

  expect(warnings).toEqual([expect.stringMatching(`quorum queue "${unique('orders')}".*Use publishBatch`)]);
});

it('warns of a delayed message too, whose wait queue is a quorum queue', async () => {
  const { rabbit, warnings } = await start();

  await rabbit.transaction((tx) => tx.send('carts', 1, { delay: 1 }));

  expect(warnings).toEqual([expect.stringContaining('a wait queue')]);
});
