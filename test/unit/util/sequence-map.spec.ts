import fc from 'fast-check';
import { expect, it } from 'vitest';
import { SequenceMap } from '../../../src/util/sequence-map.js';

it('holds what a Map would, in the same order, however long an item stays', () => {
  const step = fc.record({ added: fc.nat(1500), keepEvery: fc.integer({ min: 1, max: 700 }) });
  const behavesAsMap = fc.property(fc.array(step, { maxLength: 6 }), (steps) => {
    const roll = new SequenceMap<{ number: number }>();
    const map = new Map<number, { number: number }>();
    for (const { added, keepEvery } of steps) {
      for (let count = 0; count < added; count++) {
        const item = { number: roll.latest + 1 };
        map.set(roll.add(item), item);
      }
      const numbers = [NaN, -1, 0.5, ...Array(roll.latest + 1100).keys()];
      const leaving = numbers.filter((number) => number % keepEvery !== 0);
      expect(leaving.filter((number) => roll.delete(number) !== map.get(number))).toEqual([]);
      for (const number of leaving) map.delete(number);

      expect(numbers.filter((number) => roll.get(number) !== map.get(number))).toEqual([]);
      expect(roll.all().map(({ number }) => number)).toEqual([...map.keys()]);
      expect([roll.size, roll.first()]).toEqual([map.size, map.values().next().value]);
    }
  });
  fc.assert(behavesAsMap, { seed: 1, numRuns: 50 });
});
