import { expect, it } from 'vitest';
import { Fuzzer } from './fuzzer.js';

it('makes a message or a clear error of damaged input from the broker', async () => {
  const fuzzer = new Fuzzer(1);

  for (let count = 0; count < 1500; count++) await fuzzer.runOne();

  expect(fuzzer.counts.messages).toBeGreaterThan(500);
  expect(fuzzer.counts.errors).toBeGreaterThan(250);
});

it.each([
  ['a nack with a huge delivery tag', '0100010000000d003c007800000000ff00000100ce', 'never published'],
  [
    'a confirm of all messages up to a huge tag',
    '0100010000000d003c0050001fffffffffffff01ce',
    'never published',
  ],
  ['a reply that nothing asked for', '01000100000004003c000bce', 'invalid or unexpected'],
])('closes the connection with a clear error at %s', async (_, hex, error) => {
  const fuzzer = new Fuzzer(1, 1);

  await fuzzer.feed([Buffer.from(hex, 'hex')]);

  expect([...fuzzer.errors.keys()]).toEqual([expect.stringContaining(error)]);
});
