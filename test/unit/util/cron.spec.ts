import fc from 'fast-check';
import { expect, it } from 'vitest';
import { CronTimes } from '../../../src/util/cron.js';

const HOUR = 3_600_000;

it.each([
  ['30 2,14 * * *', '2030-03-30T23:00Z', ['03-31T01:00', '03-31T12:30', '04-01T00:30']],
  ['30 2,14 * * *', '2030-10-26T23:00Z', ['10-27T00:30', '10-27T13:30', '10-28T01:30']],
  ['0 * * * *', '2030-10-26T23:30Z', ['10-27T00:00', '10-27T01:00', '10-27T02:00']],
])('follows daylight saving in Berlin for %s from %s', (cron, from, expected) => {
  const times = new CronTimes(cron, 'Europe/Berlin').next(3, Date.parse(from));
  expect(times.map((time) => new Date(time).toISOString().slice(5, 16))).toEqual(expected);
});

it('gives the same times around a change of clocks, wherever a search begins or ends', () => {
  const change = fc.constantFrom(
    ['Europe/Berlin', '2030-03-31T01:00Z'],
    ['Europe/Berlin', '2030-10-27T01:00Z'],
    ['Australia/Lord_Howe', '2030-04-06T15:00Z'],
    ['Australia/Lord_Howe', '2030-10-05T15:30Z'],
    ['America/Santiago', '2030-09-08T04:00Z'],
  );
  const cron = fc.constantFrom('30 2 * * *', '0,15,45 0-3 * * *', '0 0 * * *', '*/30 * * * *', '0 */2 * * *');
  const offset = fc.integer({ min: -16, max: 16 }).map((quarters) => (quarters * HOUR) / 4);
  fc.assert(
    fc.property(change, cron, offset, offset, fc.nat(3), ([zone, at], expression, from, to, count) => {
      const times = new CronTimes(expression, zone);
      const [after, until] = [from, to].map((each) => Date.parse(at) + each).toSorted((a, b) => a - b);
      const expected = times.next(Infinity, Date.parse(at) - 5 * HOUR, until).filter((time) => time > after);
      expect(times.next(Infinity, after, until)).toEqual(expected);
      expect(times.last(count, after, until)).toEqual(expected.slice(Math.max(expected.length - count, 0)));
    }),
    { seed: 1, numRuns: 200 },
  );
});
