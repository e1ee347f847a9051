import type { PublishMiddleware } from 'nestjs-warren';
import { MemoryBroker } from 'nestjs-warren/testing';
import { expect, it } from 'vitest';
import { deferred } from '../../../src/util/async.js';
import { appOn, codeOf, payloads } from '../../support/memory-app.js';

const config = { queues: { jobs: {} }, publish: { maxPending: 2 } };

it('counts calls that wait in middleware, and has room again after them', async () => {
  const broker = new MemoryBroker();
  const door = deferred();
  const wait: PublishMiddleware = (_, next) => door.promise.then(next);
  const { rabbit } = await appOn(broker, config, { middleware: { publish: [wait] } });
  const held = [rabbit.send('jobs', 1), rabbit.send('jobs', 2)];

  const refused = [rabbit.send('jobs', 0), rabbit.request('', 'jobs', 0), rabbit.transaction(() => {})];
  expect(await Promise.all(refused.map(codeOf))).toEqual(['NOT_SENT', 'NOT_SENT', 'NOT_SENT']);

  door.resolve();
  await Promise.all(held);
  await rabbit.send('jobs', 3);
  expect(payloads(broker.published())).toEqual([1, 2, 3]);
});

it('does not count invalid messages, or confirmed requests that await a reply', async () => {
  const broker = new MemoryBroker();
  const { rabbit } = await appOn(broker, config);
  const waiting = [1, 2].map((n) => codeOf(rabbit.request('', 'jobs', n)));
  await broker.advance(1);

  const spoilt = { headers: { n: NaN } };
  const calls = [spoilt, spoilt, {}].map((options) => codeOf(rabbit.send('jobs', 3, options)));

  expect(await Promise.all(calls)).toEqual(['INVALID_MESSAGE', 'INVALID_MESSAGE', 'ok']);
  await broker.advance('1m');
  expect(await Promise.all(waiting)).toEqual(['RPC_TIMEOUT', 'RPC_TIMEOUT']);
});
