import { randomInt } from 'node:crypto';
import { parseArgs } from 'node:util';
import { command } from './command.js';
import { runVitest } from './vitest.js';

function wholeNumber(option: string, text: string, least: number, most: number): string {
  if (/^\d+$/.test(text) && Number(text) >= least && Number(text) <= most) return text;
  throw new Error(`--${option} must be a whole number from ${least} to ${most}, not "${text}".`);
}

await command((stopped) => {
  const { values } = parseArgs({
    options: {
      seed: { type: 'string', default: String(randomInt(1_000_000)) },
      messages: { type: 'string', default: '50000' },
    },
  });
  const env = {
    CHAOS_SEED: wholeNumber('seed', values.seed, 0, 2 ** 31 - 1),
    CHAOS_MESSAGES: wholeNumber('messages', values.messages, 1000, 1_000_000),
  };
  console.log(`npm run chaos -- --seed ${env.CHAOS_SEED} --messages ${env.CHAOS_MESSAGES}`);
  const args = ['--project', 'faults', 'chaos/chaos.spec.ts', '--testNamePattern', 'under chaos'];
  return runVitest(args, { env, stopped });
});
