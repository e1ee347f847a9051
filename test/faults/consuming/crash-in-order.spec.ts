import { expect, it } from 'vitest';
import { observe, unique } from '../../support/index.js';
import { runProgram } from '../programs/run.js';
import { watchApp } from '../../support/watch-app.js';

it('parks a message that crashes a single active consumer, and handles the other messages in order', async () => {
  const config = { queues: { jobs: { type: 'quorum', singleActiveConsumer: true } } } as const;
  const { rabbit, consumers } = await watchApp(config);
  await (await consumers.subscribe('jobs', () => {})).unsubscribe();
  for (const job of ['before', 'poison', 'after', 'last']) await rabbit.send('jobs', job);
  const broker = await observe();
  // The broker counts these as consumer crashes too, and they are much faster than killing a process.
  for (let deaths = 0; deaths < 8; deaths++) {
    const channel = await broker.channel();
    let received = 0;
    await channel.consume(unique('jobs'), () => received++);
    await expect.poll(() => received).toBe(4);
    await channel.close();
  }

  let output = '';
  for (let deaths = 8; deaths < 10; deaths++) output += (await runProgram(['worker'], config).ended).output;
  const survivor = runProgram(['worker'], config);
  await survivor.prints(/finished last/);
  survivor.signalAlone('SIGTERM');
  output += (await survivor.ended).output;

  expect([...new Set(output.match(/finished \w+/g))]).toEqual([
    'finished before',
    'finished after',
    'finished last',
  ]);
  expect(await broker.take(unique('jobs.dlq'))).toMatchObject({
    text: '"poison"',
    headers: { 'x-warren-reason': 'crashed' },
  });
});
