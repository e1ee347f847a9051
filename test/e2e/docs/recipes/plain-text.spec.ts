import { expect } from 'vitest';
import { observe, unique } from '../../../support/index.js';
import { recipesOf } from './run-recipe.js';

const recipe = recipesOf('plain-text');

recipe('Bare strings', 'text with no properties is read, and answered as bare UTF-8', async (hello) => {
  const other = await observe();
  const channel = await other.channel();
  for (const queue of ['hello', 'answers']) await channel.assertQueue(unique(queue), { durable: true });
  await hello.start();

  for (const text of ['Hello World!', 'Grüße', '"42"']) {
    await other.send(unique('hello'), Buffer.from(text));

    expect(await other.take(unique('answers'))).toMatchObject({
      text: `Got ${text}`,
      properties: { contentType: 'text/plain' },
    });
  }
});
