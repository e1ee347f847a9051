import { describe, expect, it } from 'vitest';
import { onMemory } from './on-memory.js';
import { BASICS, checkSeed, seedGroups } from './seeds.js';

const { groups, isFullRun } = seedGroups('MEMORY_SEEDS', 2000, 500);
const exercised = new Set<string>();

describe('generated programs on MemoryBroker', () => {
  it.for(groups)('keep the invariants for the seeds $from to $to', async ({ from, to }) => {
    for (let seed = from; seed <= to; seed++)
      await checkSeed(seed, onMemory, exercised, 'MEMORY_SEEDS=1 npm run test:generated -- generated/memory');
  });

  if (!isFullRun) return;
  it('have exercised each step, each handler behaviour and each outcome', () => {
    const expected = [
      ...BASICS,
      ...['replay', 'list', 'migrate'].map((step) => `${step} with messages`),
      ...['messageTtl', 'maxLength', 'autoDelete', 'parkIn: false'].map((option) => `dropped by ${option}`),
      'still queued',
      'live migration with messages',
      'order behind a retry',
      'breaker.opened',
      'breaker.closed',
      'consumer.stalled',
    ];
    expect(expected.filter((each) => !exercised.has(each))).toEqual([]);
  });
});
