// Runs the tests on several versions of RabbitMQ and Node, which come from conda-forge. Arguments such as `3.13.7:24`
// choose the version combinations. All other arguments go to vitest.
import { delimiter, join } from 'node:path';
import { findRabbitMq } from './broker/installation.js';
import { runCommand, exitCodeOf } from './command.js';
import { installFromCondaForge, thisMachine } from './install-server.js';
import { runVitest } from './vitest.js';

/** The default `<RabbitMQ>:<Node>` combinations. Every supported version appears in at least one. */
const COMBINATIONS = ['4.2.5:24', '3.13.7:24', '3.10.8:20'];
const COMBINATION = /^\d+\.\d+\.\d+:\d+$/;

/** Installs a major version of Node if needed, and returns its `bin` folder. */
async function findNode(major: string): Promise<string> {
  const wanted = { spec: `nodejs=${major}`, folder: `node-${major}`, program: 'node' };
  const prefix = await installFromCondaForge(wanted, thisMachine([]));
  if (!prefix) throw new Error(`Node ${major} comes from conda-forge. Install micromamba, which fetches it.`);
  return join(prefix, 'bin');
}

async function runCombination(
  combination: string,
  args: string[],
  stopped: Promise<NodeJS.Signals>,
): Promise<number> {
  const [broker, major] = combination.split(':') as [string, string];
  console.log(`\nRabbitMQ ${broker}, Node ${major}`);
  // Install RabbitMQ up front, so that test files which start their own brokers do not all install it at once.
  await findRabbitMq(broker);
  const programs = await findNode(major);
  const env = {
    PATH: programs + delimiter + process.env.PATH,
    RABBITMQ_VERSION: broker,
    RABBITMQ_URL: undefined,
    RABBITMQ_MANAGEMENT_URL: undefined,
  };
  return runVitest(args, { env, stopped, node: join(programs, 'node') });
}

await runCommand(async (stopped) => {
  const given = process.argv.slice(2);
  const malformed = given.find((arg) => /^\d+\.\d/.test(arg) && !COMBINATION.test(arg));
  if (malformed)
    throw new Error(`A combination is <RabbitMQ>:<Node>, such as ${COMBINATIONS[0]}, not "${malformed}".`);
  const chosen = given.filter((arg) => COMBINATION.test(arg));
  const args = given.filter((arg) => !COMBINATION.test(arg));

  const results = new Map<string, number>();
  for (const combination of chosen.length > 0 ? chosen : COMBINATIONS) {
    const result = await Promise.race([stopped, runCombination(combination, args, stopped)]);
    if (typeof result === 'string') return exitCodeOf(result);
    results.set(combination, result);
  }
  for (const [combination, code] of results)
    console.log(`${combination} ${code === 0 ? 'passed' : 'FAILED'}`);
  return [...results.values()].some((code) => code !== 0) ? 1 : 0;
});
