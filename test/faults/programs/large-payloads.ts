// Handles the given number of messages from the queues `jobs` and `other`, 200 ms each, and prints their ids.
import { setTimeout as work } from 'node:timers/promises';
import { RabbitConsumers, type RabbitContext } from '../../../src/index.js';
import { deferred } from '../../../src/util/async.js';
import { boot, say } from './boot.js';

const [count, style] = process.argv.slice(2);
const handled: unknown[] = [];
const done = deferred();

async function handle(payload: unknown[], contexts: RabbitContext | RabbitContext[]) {
  await work(200);
  if (payload.length > 0) handled.push(...[contexts].flat().map(({ messageId }) => messageId));
  if (handled.length === Number(count)) done.resolve();
}

const app = await boot();
const consumers = app.get(RabbitConsumers);
const options = { ordered: { orderBy: () => 'key' }, batched: { batch: { size: 2, wait: 50 } } }[style!];
await Promise.all([consumers.subscribe('jobs', handle, options), consumers.subscribe('other', handle)]);
await done.promise;
await app.close();

say(JSON.stringify(handled));
