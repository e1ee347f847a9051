import { expect, it } from 'vitest';
import { parse } from 'yaml';
import { managed, testVhost } from '../../support/test-vhost.js';

const bindings = [{ exchange: 'shop', routingKey: 'order.#' }];
const shop = (partitions?: number) => ({
  exchanges: { shop: {} },
  queues: {
    orders: { type: 'quorum' as const, partitions, maxLength: 1000, retry: false as const, bindings },
  },
});

it('applies, compares, examines and imports a partitioned queue as one queue', async () => {
  const { warren, configure, definitions, write, startApp, broker } = await testVhost(shop(2));
  expect(await warren('apply')).toMatchObject({ code: 0 });
  const [diff, doctor, route, graph] = await Promise.all([
    warren('diff', ...managed),
    warren('doctor', ...managed),
    warren('route', 'shop', 'order.paid', '--partition-key', '42'),
    warren('graph'),
  ]);

  expect(diff).toMatchObject({ code: 0, stdout: 'No differences.\n' });
  expect(doctor.stdout).toContain('A canary passed through a retry and parking for queue "orders"');
  expect(doctor).toMatchObject({ code: 0 });
  expect(route.stdout).toMatch(/queue orders .*partition 1 of 2/);
  expect(graph.stdout).toContain('orders<br>quorum queue<br>2 partitions');

  await write('export.json', JSON.stringify(await definitions()));
  const imported = parse((await warren('import', 'export.json')).stdout);
  expect(Object.keys(imported.exchanges)).toEqual(['shop']);
  expect(imported.queues.orders).toMatchObject({ partitions: 2, maxLength: 1000, bindings });
  expect(Object.keys(imported.queues)).toEqual(['orders']);
  await configure({ exchanges: imported.exchanges, queues: imported.queues });
  expect(await warren('diff', ...managed)).toMatchObject({ code: 0 });

  await configure({ ...shop(2), declare: false });
  const { rabbit } = await startApp();
  await rabbit.send('orders', 1, { partitionKey: 42 });
  expect(await broker.count('orders.warren-partition.1-of-2')).toBe(1);

  await configure(shop(4));
  const changed = await warren('diff');
  expect(changed.stdout).toContain('partitions is 2 on the broker, and 4 in the file');
  expect(changed.stdout).toContain('"warren migrate <queue>"');
  expect(changed.stdout).not.toContain('"warren apply" declares what is missing');

  await configure(shop());
  expect(await warren('apply')).toMatchObject({ code: 1 });
  expect((await definitions()).bindings).not.toContainEqual(
    expect.objectContaining({ destination: 'orders' }),
  );
}, 120_000);
