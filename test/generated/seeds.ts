import { inspect } from 'node:util';
import fc from 'fast-check';
import { errorMessage } from '../../src/util/errors.js';
import type { WithBroker } from './broker.js';
import { BEHAVIOURS, type Program, programs } from './program.js';
import { run } from './run.js';

const SHRINK_TIME = 4 * 60_000;

/** The features that even a few seeds must exercise, so that the test cannot pass by doing nothing. */
export const BASICS = [
  'classic',
  'quorum',
  'stream',
  'partitions',
  ...BEHAVIOURS,
  'publish',
  'delay',
  'wait',
  'cut',
  'restart',
  'drain',
  'pause',
  'resume',
  'replay',
  'list',
  'migrate',
  'handled',
  'parked',
  'dead-lettered',
  'message.retried',
  'consumer.lost',
];

/** Splits the seeds from `FIRST_SEED` into groups of `size`. The environment variable `countName` sets their number. */
export function seedGroups(countName: string, usualCount: number, size: number) {
  const first = wholeNumber('FIRST_SEED', 1);
  const count = wholeNumber(countName, usualCount);
  const groups = Array.from({ length: Math.ceil(count / size) }, (_, index) => ({
    from: first + index * size,
    to: first + Math.min((index + 1) * size, count) - 1,
  }));
  return { groups, isFullRun: count >= usualCount };
}

/**
 * Runs the program of one seed, and adds its features to `exercised`. On a violation, throws with the shrunk
 * program.
 */
export async function checkSeed(
  seed: number,
  withBroker: WithBroker,
  exercised: Set<string>,
  replay: string,
) {
  let firstViolation: string | undefined;
  const invariantsHold = fc.asyncProperty(programs, async (program) => {
    try {
      for (const each of await withBroker((broker) => run(program, broker))) exercised.add(each);
    } catch (error) {
      // Shrinking must keep the original kind of violation, so other kinds are ignored.
      const [violation] = errorMessage(error).split(':');
      if (violation === (firstViolation ??= violation)) throw error;
    }
  });
  const { failed, counterexample, errorInstance } = await fc.check(invariantsHold, {
    seed,
    numRuns: 1,
    unbiased: true,
    skipAllAfterTimeLimit: SHRINK_TIME,
  });
  if (!failed) return;
  throw new Error(
    `Seed ${seed} fails. Replay it with: FIRST_SEED=${seed} ${replay}\n` +
      `${String(errorInstance)}\nThe shrunk program, for regressions.ts:\n${print(counterexample![0])}`,
    { cause: errorInstance },
  );
}

function print(program: Program) {
  const omitEmpty = (key: string, value: unknown) =>
    key !== 'steps' && Array.isArray(value) && value.length === 0 ? undefined : value;
  const withoutAbsentOptions = JSON.parse(JSON.stringify(program, omitEmpty));
  return inspect(withoutAbsentOptions, { depth: null, breakLength: 110, compact: 3 });
}

function wholeNumber(variable: string, otherwise: number) {
  const text = process.env[variable] || String(otherwise);
  if (!/^[1-9]\d*$/.test(text)) throw new Error(`${variable} must be a whole number from 1, not "${text}".`);
  return Number(text);
}
