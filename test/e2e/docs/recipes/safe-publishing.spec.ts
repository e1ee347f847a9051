import { expect } from 'vitest';
import { failureOf, upTo } from '../../../support/failure.js';
import { observe, startProxy, unique } from '../../../support/index.js';
import { payloadsIn, recipesOf } from './run-recipe.js';

const recipe = recipesOf('safe-publishing');

recipe('Confirms one by one', 'a refusal stops the rest', async (steps) => {
  const { service, printed } = await steps.start();

  const failure = await failureOf(service.submit(['a', 'b', 'c', 'd', 'e']));

  expect(failure.code).toBe('REFUSED');
  expect(printed).toEqual(['a is confirmed', 'b is confirmed', 'c is confirmed']);
  expect(await payloadsIn('steps')).toEqual(['a', 'b', 'c']);
});

recipe('Confirms in a batch', 'the failed are named, and the rest arrive in order', async (parcels) => {
  const { service } = await parcels.start();
  const [de, us, fr] = ['de', 'us', 'fr'].map((country, id) => ({ id, country }));

  expect(await service.dispatch([fr, de])).toEqual([]);
  expect(await service.dispatch([de, us, fr])).toEqual([us]);

  expect(await payloadsIn('europe')).toEqual([fr, de, de, fr]);
});

recipe('Many confirms in flight', 'a window is open at once, and all arrive in order', async (importer) => {
  const proxy = await startProxy();
  const { service } = await importer.start({}, proxy.url);
  const broker = await observe();
  await service.importAll([]);
  await service.importAll([0]);

  proxy.stall('toClient');
  const imported = service.importAll(upTo(1200).slice(1));
  await expect.poll(() => broker.count(unique('rows'))).toBe(1 + 200);
  proxy.heal();
  await imported;

  const rows: number[] = [];
  const channel = await broker.channel();
  await channel.consume(unique('rows'), (row) => row && rows.push(Number(row.content)), { noAck: true });
  await expect.poll(() => rows).toEqual(upTo(1200));
});

recipe('Transaction', 'it commits both messages, or after a throw neither', async (transfers) => {
  const accountOf = (customer: string) => {
    if (customer === 'nobody') throw new Error('No such customer');
    return `account of ${customer}`;
  };
  const { service } = await transfers.start({ accountOf });

  await expect(service.transfer('ada', 'nobody', 1)).rejects.toThrow('No such customer');
  await service.transfer('ada', 'bob', 2);

  expect(await payloadsIn('debits')).toEqual([{ account: 'account of ada', cents: 2 }]);
  expect(await payloadsIn('credits')).toEqual([{ account: 'account of bob', cents: 2 }]);
});

recipe('Unroutable messages', 'one fails, unless it is not mandatory', async (shop) => {
  const { service } = await shop.start();

  expect(await failureOf(service.require('order.payed', 1))).toMatchObject({ code: 'UNROUTABLE' });
  await service.mention('order.viewed', 2);
  await service.require('order.paid', 3);

  expect(await payloadsIn('shipping')).toEqual([3]);
});

recipe('Alternate exchange', 'it gets what matches nothing, while it has a queue', async (strays) => {
  const { rabbit, printed } = await strays.start();

  await rabbit.publish('shop', 'order.paid', 1);
  await rabbit.publish('shop', 'order.payed', 2);

  await expect.poll(() => printed).toEqual(['Nothing is bound to order.payed']);
  expect(await payloadsIn('shipping')).toEqual([1]);
  await (await (await observe()).channel()).unbindQueue(unique('strays'), unique('unrouted'), '');
  expect(await failureOf(rabbit.publish('shop', 'order.payed', 3))).toMatchObject({ code: 'UNROUTABLE' });
});
