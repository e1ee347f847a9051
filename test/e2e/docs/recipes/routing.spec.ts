import { expect } from 'vitest';
import { failureOf } from '../../../support/failure.js';
import { declared, observe, unique } from '../../../support/index.js';
import { payloadsIn, recipesOf } from './run-recipe.js';

const recipe = recipesOf('routing');

recipe('Fanout to named queues', 'each queue collects every message, whatever its key', async (signups) => {
  const { service, rabbit } = await signups.start();

  await service.announce('ada');
  await rabbit.publish('signups', 'any.key', { user: 'bob' });

  for (const queue of ['welcome-mail', 'crm']) {
    expect(await payloadsIn(queue)).toEqual([{ user: 'ada' }, { user: 'bob' }]);
  }
});

recipe('Fanout to every instance', 'all hear it, and their queues go with them', async (cache) => {
  const instances = [await cache.start(), await cache.start()];
  for (const { service } of instances) service.entries.set('stale', 1).set('fresh', 2);

  await instances[0].service.invalidate('stale');

  await expect
    .poll(() => instances.map(({ service }) => [...service.entries.keys()]))
    .toEqual([['fresh'], ['fresh']]);
  await instances[1].close();
  const broker = await observe();
  await expect.poll(() => Promise.all(declared().queues.map(broker.queueExists))).toEqual([true, false]);
});

recipe('Direct', 'a message reaches each queue with exactly its key', async (logs) => {
  const { service } = await logs.start();

  for (const level of ['info', 'warning', 'error']) await service.write(level, level);

  expect(await payloadsIn('pager')).toEqual(['error']);
  expect(await payloadsIn('archive')).toEqual(['info', 'warning', 'error']);
});

recipe('Topic', 'each key of the table reaches the queues beside it', async (events) => {
  const { service } = await events.start();
  const rows = [...events.text.matchAll(/^\| `(.*?)` *\|(.*)\|$/gm)];
  expect(rows).toHaveLength(4);

  for (const [, key] of rows) await service.emit(key, key);

  for (const queue of ['new-orders', 'order-audit']) {
    const listed = rows.filter(([, , reaches]) => reaches.includes(queue)).map(([, key]) => key);
    expect(await payloadsIn(queue)).toEqual(listed);
  }
  expect(await failureOf(service.emit('orders.eu.created', 1))).toMatchObject({ code: 'UNROUTABLE' });
});

recipe('Headers', 'all needs both headers, and any needs one', async (documents) => {
  const { service } = await documents.start();

  await service.file('both', 'pdf', 'invoice');
  await service.file('format', 'pdf', 'report');
  await service.file('kind', 'csv', 'invoice');

  expect(await failureOf(service.file('none', 'csv', 'report'))).toMatchObject({ code: 'UNROUTABLE' });
  expect(await payloadsIn('pdf-invoices')).toEqual(['both']);
  expect(await payloadsIn('pdfs-or-invoices')).toEqual(['both', 'format', 'kind']);
});

recipe('Exchange to exchange', 'the key is kept, and two paths give one copy', async (payments) => {
  const { service, rabbit } = await payments.start();

  await service.paid('order', 'o-1');
  await service.paid('invoice', 'i-1');

  expect(await payloadsIn('ledger')).toEqual(['o-1', 'i-1']);
  const reminder = await (await observe()).take(unique('reminders'));
  expect(reminder).toMatchObject({ json: 'i-1', fields: { routingKey: 'invoice.paid' } });
  expect(await failureOf(rabbit.publish('billing', '', 1))).toMatchObject({ code: 'REFUSED' });
});
