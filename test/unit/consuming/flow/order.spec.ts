import { expect, it } from 'vitest';
import type { RabbitContext } from '../../../../src/index.js';
import { fail, range } from '../../../support/values.js';
import { fakeConsumer } from '../fake-consumer.js';

const byLetter = { orderBy: (job: string) => job[0] };

it('waits out each retry delay in place, without taking a slot from other keys', async () => {
  const { consume, send, advance, now } = fakeConsumer({ concurrency: 1, retry: { delays: [1000, 5000] } });
  const starts: string[] = [];
  await consume((job: string, { attempt }: RabbitContext) => {
    starts.push(`${job} at ${now()}`);
    if (job === 'a1' && attempt < 3) fail();
  }, byLetter);

  send('a1', 'a2', 'b1');
  await advance(10_000);

  expect(starts).toEqual(['a1 at 0', 'b1 at 0', 'a1 at 1000', 'a1 at 6000', 'a2 at 6000']);
});

it('keeps no more than prefetch behind a slow handler, however often the channel is lost', async () => {
  const { consume, send, advance, wait, loseChannel, status } = fakeConsumer({ prefetch: 5 });
  await consume(() => wait(60_000), byLetter);
  send(...range(20).map((index) => `a${index}`));

  for (let losses = 0; losses < 3; losses++) {
    await advance(2000);
    await loseChannel();
  }
  await advance(2000);

  expect(status()).toMatchObject({ running: 1, waiting: 5 });
});
