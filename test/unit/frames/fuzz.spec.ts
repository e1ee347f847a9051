import { expect, it } from 'vitest';
import { Fuzzer } from './fuzzer.js';

it('makes a message or a clear error of damaged input from the broker', async () => {
  const fuzzer = new Fuzzer(1);

  for (let count = 0; count < 1500; count++) await fuzzer.runOne();

  expect(fuzzer.counts.messages).toBeGreaterThan(500);
  expect(fuzzer.counts.errors).toBeGreaterThan(250);
});
