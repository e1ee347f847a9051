import { expect, it } from 'vitest';
import { startSdk } from '../../support/otel-sdk.js';
import { startShop } from './instrumented-app.js';

it('counts the messages of a transaction at its commit, and not when it is rolled back', async () => {
  const sdk = startSdk();
  const { rabbit } = await startShop();
  const sent = async () =>
    (await sdk.metric('messaging.client.sent.messages')).points?.map(({ value }) => value);

  const rolledBack = rabbit.transaction(async (tx) => {
    await tx.publish('shop', 'order.1', 'ok');
    throw new Error('No');
  });
  await expect(rolledBack).rejects.toThrow('No');
  expect(await sent()).toBeUndefined();

  await rabbit.transaction((tx) => Promise.all([2, 3].map((id) => tx.publish('shop', `order.${id}`, 'ok'))));
  await sdk.spans('create', 3);
  await sdk.spans('publish', 2);
  expect(await sent()).toEqual([2]);
});
