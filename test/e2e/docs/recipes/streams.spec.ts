import { expect } from 'vitest';
import { observe, startProxy, unique } from '../../../support/index.js';
import { recipesOf, setVariable } from './run-recipe.js';

const recipe = recipesOf('streams');

recipe('Replay', 'each instance reads from the first message, an offset or a time', async (history) => {
  const { rabbit } = await history.start();
  await rabbit.send('history', 'a');
  const time = Math.ceil((Date.now() + 1) / 1000) * 1000;
  await expect.poll(() => Date.now()).toBeGreaterThan(time);
  for (const event of ['b', 'c', 'd']) await rabbit.send('history', event);

  const readers: string[][] = [];
  for (const from of ['', new Date(time).toISOString(), '2', 'last', 'next']) {
    setVariable('REPLAY_FROM', from);
    readers.push((await history.start()).printed);
  }
  await rabbit.send('history', 'e');

  const all = ['0 a', '1 b', '2 c', '3 d', '4 e'];
  await expect.poll(() => readers).toEqual([0, 1, 2, 3, 4].map((offset) => all.slice(offset)));
});

recipe('Resuming after a reconnect', 'nothing is missed, and nothing counted twice', async (clicks) => {
  const proxy = await startProxy();
  const { service } = await clicks.start({}, proxy.url);
  const broker = await observe();
  const counts = () => Object.fromEntries(service.byPage);
  await broker.send(unique('clicks'), 'before');
  await expect.poll(counts).toEqual({ before: 1 });

  proxy.refuse();
  proxy.cut();
  await broker.send(unique('clicks'), 'meanwhile');
  proxy.heal();

  await expect.poll(counts).toEqual({ before: 1, meanwhile: 1 });
});
