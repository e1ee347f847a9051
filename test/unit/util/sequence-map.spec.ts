import fc from 'fast-check';
import { expect, it } from 'vitest';
import { SequenceMap } from '../../../src/util/sequence-map.js';

it('holds what a Map would, in the same order, however long an item stays', () => {
  const step = fc.record({ added: fc.nat(1500), keepEvery: fc.integer({ min: 1, max: 700 }) });
  const behavesAsMap = fc.property(fc.array(step, { maxLength: 6 }), (steps) => {
    const sequenceMap = new SequenceMap<{ number: number }>();
    const map = new Map<number, { number: number }>();
    for (const { added, keepEvery } of steps) {
      for (let count = 0; count < added; count++) {
        const item = { number: sequenceMap.latest + 1 };
        map.set(sequenceMap.add(item), item);
      }
      const numbers = [NaN, -1, 0.5, ...Array(sequenceMap.latest + 1100).keys()];
      const removed = numbers.filter((number) => number % keepEvery !== 0);
      expect(removed.filter((number) => sequenceMap.delete(number) !== map.get(number))).toEqual([]);
      for (const number of removed) map.delete(number);

      expect(numbers.filter((number) => sequenceMap.get(number) !== map.get(number))).toEqual([]);
      expect(sequenceMap.all().map(({ number }) => number)).toEqual([...map.keys()]);
      expect([sequenceMap.size, sequenceMap.first()]).toEqual([map.size, map.values().next().value]);
    }
  });
  fc.assert(behavesAsMap, { seed: 1, numRuns: 50 });
});
