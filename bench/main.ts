// `npm run bench`: prints the tables of docs/benchmarks.md, and draws its chart.
import { writeFile } from 'node:fs/promises';
import { availableParallelism, cpus, totalmem } from 'node:os';
import { parseArgs } from 'node:util';
import { type Broker, startBroker } from '../tools/broker/launcher.js';
import { runCommand, exitCodeOf } from '../tools/command.js';
import { chartOf } from './chart.js';
import { reportDelays } from './delays.js';
import { reportHeap } from './heap.js';
import { rounded } from './stats.js';
import { reportSagas } from './sagas/report.js';
import { reportScaling } from './scaling.js';
import { reportSchedules } from './schedules/report.js';
import { reportOutbox } from './outbox.js';
import { reportPartitions } from './partitions.js';
import { compare, type Comparison, reportComparison } from './comparison.js';
import { SCENARIOS } from './scenarios.js';
import { reportTriage } from './triage.js';

const BRIEF_SCALE = 0.01;
const CHARTED = SCENARIOS.filter(({ type, bytes }) => type === 'classic' && bytes < 1024);

type Report = (broker: Broker, scale: number) => Promise<string>;

const charted: Comparison[] = [];

const PARTS = new Map<string, Report>([
  ...SCENARIOS.map((scenario): [string, Report] => [
    scenario.key,
    async ({ url }, scale) => {
      const finished = await compare(url, scenario, scale);
      if (CHARTED.includes(scenario)) charted.push(finished);
      return reportComparison(finished);
    },
  ]),
  ['outbox', reportOutbox],
  ['schedules', reportSchedules],
  ['partitions', reportPartitions],
  ['sagas', reportSagas],
  ['heap', reportHeap],
  ['delays', reportDelays],
  ['growth', reportScaling],
  ['triage', reportTriage],
]);

async function run(): Promise<number> {
  const { values, positionals } = parseArgs({
    options: { brief: { type: 'boolean' } },
    allowPositionals: true,
  });
  const unknown = positionals.find((name) => !PARTS.has(name));
  if (unknown)
    throw new Error(`There is no part "${unknown}". Choose from: ${[...PARTS.keys()].join(', ')}.`);

  const broker = await startBroker();
  const machine = `${availableParallelism()} cores (${cpus()[0]?.model}), ${rounded(totalmem() / 2 ** 30)} GiB`;
  console.log(
    `RabbitMQ ${(await broker.ctl('version')).trim()}, Node ${process.versions.node}, ${machine}\n`,
  );
  for (const [name, report] of PARTS) {
    if (positionals.length > 0 && !positionals.includes(name)) continue;
    console.log(`${await report(broker, values.brief ? BRIEF_SCALE : 1)}\n`);
  }
  await broker.stop();

  const chart = chartOf(charted);
  if (!values.brief && charted.length === CHARTED.length) {
    await writeFile('docs/benchmarks.svg', chart);
  }
  return 0;
}

await runCommand((stopped) => Promise.race([run(), stopped.then(exitCodeOf)]));
