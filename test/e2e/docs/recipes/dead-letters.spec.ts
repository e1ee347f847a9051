import { expect } from 'vitest';
import { deferred } from '../../../../src/util/async.js';
import { upTo } from '../../../support/failure.js';
import { observe, unique } from '../../../support/index.js';
import { payloadsIn, recipesOf, setVariable } from './run-recipe.js';

const recipe = recipesOf('dead-letters');

recipe('By rejection', 'the rejected message alone is passed on', async (loans) => {
  const { rabbit, close } = await loans.start();

  await rabbit.send('loans', { amount: 500 });
  await rabbit.send('loans', { amount: 50_000 });

  expect(await (await observe()).take(unique('manual-review'))).toMatchObject({
    json: { amount: 50_000 },
    headers: { 'x-first-death-reason': 'rejected' },
  });
  await close();
  for (const queue of ['manual-review', 'loans.dlq']) expect(await payloadsIn(queue)).toEqual([]);
});

recipe('By expiry', 'what nobody took is passed on', async (offers) => {
  setVariable('OFFER_TTL', '50ms');
  const { rabbit, printed } = await offers.start();

  await rabbit.send('ride-offers', 'airport');

  await expect.poll(() => printed).toEqual(['airport expired']);
});

recipe('By length', 'the oldest make room', async (readings) => {
  const { rabbit, printed } = await readings.start();

  for (const reading of upTo(5)) await rabbit.send('latest-readings', reading);

  await expect.poll(() => printed).toEqual(['0 maxlen', '1 maxlen']);
  expect(await payloadsIn('latest-readings')).toEqual([2, 3, 4]);
});

recipe('Priority queue', 'higher goes first, and equal ones keep their order', async (tickets) => {
  const backlog = deferred();
  const answered: string[] = [];
  const { service } = await tickets.start({ answer: (ticket) => (answered.push(ticket), backlog.promise) });
  await service.open('running');
  await expect.poll(() => answered).toEqual(['running']);

  await service.open('none');
  for (const [index, priority] of [1, 5, 9, 1].entries())
    await service.open(`${priority} #${index}`, priority);
  backlog.resolve();

  await expect.poll(() => answered).toEqual(['running', '5 #1', '9 #2', '1 #0', '1 #3', 'none']);
});

recipe('Single active consumer', 'one instance works in order, and the next takes over', async (ledger) => {
  const posted: string[] = [];
  const post = (instance: string) => (entry: number) => {
    if (posted.push(`${instance} ${entry}`) === 2) throw new Error('The database is busy');
  };
  const active = await ledger.start({ post: post('active') });
  const { rabbit } = await ledger.start({ post: post('standby') });

  for (const entry of upTo(4)) await rabbit.send('ledger', entry);
  await expect.poll(() => posted).toEqual(['active 0', 'active 1', 'active 1', 'active 2', 'active 3']);
  await active.close();
  await rabbit.send('ledger', 4);

  await expect.poll(() => posted.slice(5)).toEqual(['standby 4']);
});
