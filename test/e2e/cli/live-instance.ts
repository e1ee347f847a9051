// An instance for migrate-live.spec.ts. It publishes numbered orders, handles everybody's, and logs both to one file.
import { openSync, writeSync } from 'node:fs';
import { RabbitClient, RabbitConsumers } from '../../../src/index.js';
import { boot, say } from '../../faults/programs/boot.js';

const KEYS = 11;
const [name, path, interval] = process.argv.slice(2);
const file = openSync(path!, 'a');
const log = (event: string, text: string) => writeSync(file, `${event} ${Date.now()} ${text}\n`);

const app = await boot();
const rabbit = app.get(RabbitClient);
await app.get(RabbitConsumers).subscribe<string>('orders', (order) => log('handled', order));

let count = 0;
const pending = new Set<Promise<unknown>>();
const timer = setInterval(() => {
  const partitionKey = `${name}-${count % KEYS}`;
  const order = `${partitionKey}:${count}`;
  const call: Promise<unknown> = (
    count++ % 2
      ? rabbit.send('orders', order, { partitionKey })
      : rabbit.publish('shop', 'order.placed', order, { partitionKey })
  )
    .then(
      () => log('confirmed', order),
      (error: Error) => log('failed', error.message),
    )
    .finally(() => pending.delete(call));
  pending.add(call);
}, Number(interval));

process.once('SIGUSR2', () => {
  clearInterval(timer);
  void Promise.all(pending).then(() => say('published all'));
});
say('ready');
