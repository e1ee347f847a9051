// Sends a message that exceeds each limit, consumes `jobs` until the payload "last", and prints the outcomes.
import { RabbitClient, RabbitConsumers, type RabbitError } from '../../../src/index.js';
import { deferred } from '../../../src/util/async.js';
import { boot, say } from './boot.js';

const MiB = 1024 * 1024;

const app = await boot();
const rabbit = app.get(RabbitClient);
const peakMemory = () => process.resourceUsage().maxRSS * 1024;
const before = peakMemory();

const cycle: Record<string, unknown> = {};
cycle.self = cycle;
let trillions: unknown = 'x';
for (let level = 0; level < 15; level++) trillions = Array(10).fill(trillions);

const sends = {
  body: rabbit.send('jobs', Buffer.alloc(16 * MiB + 1)),
  json: rabbit.send('jobs', 'x'.repeat(16 * MiB)),
  header: rabbit.send('jobs', 1, { headers: { large: 'x'.repeat(56 * 1024) } }),
  trillions: rabbit.send('jobs', 1, { headers: { trillions } }),
  cycle: rabbit.send('jobs', 1, { headers: cycle }),
  key: rabbit.publish('', 'x'.repeat(256), 1),
};
const refusals: Record<string, string> = {};
await Promise.all(
  Object.entries(sends).map(([name, sent]) =>
    sent.catch(({ code, message }: RabbitError) => (refusals[name] = `${code} ${message}`)),
  ),
);

const handled: unknown[] = [];
const done = deferred();
await app.get(RabbitConsumers).subscribe('jobs', (payload) => {
  handled.push(payload);
  if (payload === 'last') done.resolve();
});
await done.promise;
await app.close();

say(JSON.stringify({ refusals, handled, grownBy: peakMemory() - before }));
