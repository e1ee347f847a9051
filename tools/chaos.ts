import { randomInt } from 'node:crypto';
import { mkdtemp, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { runCommand, exitCodeOf } from './command.js';
import { runVitest } from './vitest.js';

/** Unless `--rounds` is given, each kind of fault is injected once per this many messages. */
const MESSAGES_PER_ROUND = 10_000;

function wholeNumber(option: string, text: string, min: number, max: number): number {
  if (/^\d+$/.test(text) && Number(text) >= min && Number(text) <= max) return Number(text);
  throw new Error(`--${option} must be a whole number from ${min} to ${max}, not "${text}".`);
}

await runCommand(async (stopped) => {
  const { values } = parseArgs({
    options: {
      seed: { type: 'string', default: String(randomInt(1_000_000)) },
      nodes: { type: 'string', default: '1' },
      messages: { type: 'string', default: '50000' },
      rounds: { type: 'string' },
      rate: { type: 'string', default: '500' },
      'in-flight': { type: 'string', default: '200' },
    },
  });
  if (!['1', '3'].includes(values.nodes)) throw new Error(`--nodes must be 1 or 3, not "${values.nodes}".`);
  const seed = wholeNumber('seed', values.seed, 0, 2 ** 31 - 1);
  const nodes = Number(values.nodes);
  const messages = wholeNumber('messages', values.messages, 1000, 1_000_000);
  const rounds = wholeNumber(
    'rounds',
    values.rounds ?? `${Math.ceil(messages / MESSAGES_PER_ROUND)}`,
    1,
    100,
  );
  const rate = wholeNumber('rate', values.rate, 50, 100_000);
  const inFlight = wholeNumber('in-flight', values['in-flight'], 200, 10_000);
  const folder = await mkdtemp(join(tmpdir(), 'warren-chaos-'));
  console.log(
    `npm run chaos -- --seed ${seed} --nodes ${nodes} --messages ${messages} --rounds ${rounds} --rate ${rate} --in-flight ${inFlight}`,
  );
  console.log(`Results, and diagnostics if the run fails, are written to ${folder}.`);

  let signal: NodeJS.Signals | undefined;
  void stopped.then((received) => {
    signal = received;
    console.log('Stopping: the current fault ends, and then the sent messages are checked.');
    // A signal would kill the Vitest worker, so the chaos test is told to stop through this file instead.
    return writeFile(join(folder, 'stop'), '');
  });
  const env = { CHAOS: JSON.stringify({ seed, nodes, messages, rounds, rate, inFlight, folder }) };
  const args = ['--project', 'faults', 'chaos/chaos.spec.ts', '--testNamePattern', 'under chaos'];
  const code = await runVitest(args, { env, stopped: new Promise(() => {}) });
  return code === 0 && signal ? exitCodeOf(signal) : code;
});
