// One instance of an app with a partitioned queue. All instances append to one file, which orders what they do.
import { once } from 'node:events';
import { openSync, writeSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { RabbitConsumers } from '../../../src/index.js';
import { boot, say } from './boot.js';

const [file, instance, handlerTime] = process.argv.slice(2);
const log = openSync(file!, 'a');
const mayConsume = once(process, 'SIGUSR2');
const app = await boot();
app.enableShutdownHooks(['SIGTERM']);
say('connected');
await mayConsume;

await app
  .get(RabbitConsumers)
  .subscribe<{ position: number; fails: boolean }>(
    'orders',
    async ({ position, fails }, { partitionKey, attempt }) => {
      const record = (what: string) => writeSync(log, `${what} ${instance} ${partitionKey} ${position}\n`);
      record('start');
      await sleep(Number(handlerTime));
      const hasFailed = fails && attempt === 1;
      record(hasFailed ? 'fail' : 'done');
      if (hasFailed) throw new Error('Fails once');
    },
  );
say('consuming');
