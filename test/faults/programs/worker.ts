// An app in a process of its own. It consumes the queue `jobs` of CONFIG and prints what it does.
import { RabbitClient, RabbitConsumers } from '../../../src/index.js';
import { deferred } from '../../../src/util/async.js';
import { boot, say } from './boot.js';

class Database {
  onModuleDestroy() {
    say('database closed');
  }
}

const released = deferred();
// Slow jobs run until this signal.
process.once('SIGUSR2', () => released.resolve());

const app = await boot([Database]).catch((error: { code: string }) => void say(`failed with ${error.code}`));

if (app) {
  const rabbit = app.get(RabbitClient);
  app.enableShutdownHooks(['SIGTERM']);
  const leave = async () => {
    const sent = rabbit
      .send('jobs', 'last words', { timeout: '1h' })
      .catch((error) => say(`send: ${error.code}`));
    await Promise.all([app.close(), app.close(), sent]);
    await app.close();
    say('closed');
  };
  // Unlike Nest's shutdown hook, this does not end the process. The process exits only if no handle is left open.
  process.once('SIGINT', () => void leave());

  await app.get(RabbitConsumers).subscribe<string>('jobs', async (job) => {
    say(`started ${job}`);
    if (job === 'poison') process.kill(process.pid, 'SIGKILL');
    if (job.startsWith('slow')) await released.promise;
    if (job === 'slow with receipt') await rabbit.send('receipts', job);
    say(`finished ${job}`);
  });
  say('ready');
}
