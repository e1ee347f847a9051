import assert from 'node:assert';
import { randomUUID } from 'node:crypto';
import { connect, type ConfirmChannel } from 'amqplib';
import { median, rounded, table, times } from './figures.js';
import { inFreshProcess } from './fresh-process.js';
import { sendConfirmed } from './libraries/amqplib.js';
import { NEST_PATTERN, queueOptions } from './libraries/library.js';
import { keepInFlight, payloadsOf, scaled, until } from './load.js';
import { type Contender, contendersIn, type Scenario } from './scenarios.js';
import { runTrial, type Trial, TRIAL_MODULE, type TrialFigures } from './trial.js';

export interface Standing {
  readonly contender: Contender;
  readonly runs: TrialFigures[];
}

export interface Race {
  readonly scenario: Scenario;
  readonly standings: readonly Standing[];
}

/** Without `noDelay`, a call can take a hundred times as long. */
const SHARE_WITHOUT_NO_DELAY = { sequential: 1 / 100, concurrent: 1 / 10 };

/** Runs every contender in turn, round after round. Each round starts one contender later. */
export async function race(url: string, scenario: Scenario, scale: number): Promise<Race> {
  const connection = await connect(url, { noDelay: true });
  const channel = await connection.createConfirmChannel();
  const standings = contendersIn(scenario).map((contender): Standing => ({ contender, runs: [] }));
  for (let round = 0; round < scaled(scenario.rounds, scale); round++) {
    const first = round % standings.length;
    for (const { contender, runs } of [...standings.slice(first), ...standings.slice(0, first)]) {
      runs.push(await checkedTrial(channel, trialOf(url, scenario, contender, scale)));
    }
  }
  await connection.close();
  return { scenario, standings };
}

function trialOf(url: string, scenario: Scenario, { library, role }: Contender, scale: number): Trial {
  const noDelay = role !== 'peer without noDelay';
  const share = noDelay ? 1 : SHARE_WITHOUT_NO_DELAY[scenario.inFlight === 1 ? 'sequential' : 'concurrent'];
  const count = scaled(scenario.count, scale * share);
  const warmUp = scaled(scenario.warmUp, scale * share);
  return { ...scenario, url, library, noDelay, count, warmUp, queue: randomUUID() };
}

/** Gives the trial a queue of its own, and asks the broker afterwards whether the work was really done. */
async function checkedTrial(channel: ConfirmChannel, trial: Trial): Promise<TrialFigures> {
  const { queue, work, library } = trial;
  const total = trial.warmUp + trial.count;
  await channel.assertQueue(queue, queueOptions(trial));
  if (work === 'consume') {
    const payload = payloadsOf(trial.bytes);
    const body = (id: number): unknown =>
      library === 'nest' ? { pattern: NEST_PATTERN, data: payload(id) } : payload(id);
    await keepInFlight(500, total, (id) => sendConfirmed(channel, queue, body(id), 'application/json'));
  }

  const figures = await inFreshProcess(TRIAL_MODULE, runTrial, trial);

  await until(async () => (await channel.checkQueue(queue)).consumerCount === 0);
  const { messageCount } = await channel.deleteQueue(queue);
  await channel.deleteQueue(`${queue}.dlq`);
  assert.equal(messageCount, work === 'publish' ? total : 0, `${library} left ${messageCount} messages`);
  return figures;
}

export function rateOf({ runs }: Standing): number {
  return median(runs.map(({ perSecond }) => perSecond));
}

/** Our median rate, divided by that of the faster Nest peer. */
export function leadIn({ standings }: Race): number {
  const ratesAs = (role: Contender['role']): number[] =>
    standings.filter(({ contender }) => contender.role === role).map(rateOf);
  return ratesAs('ours')[0]! / Math.max(...ratesAs('peer'));
}

export function reportRace(finished: Race): string {
  const { title, target, work } = finished.scenario;
  const latencies = work === 'call' ? (['p50', 'p99'] as const) : [];
  const rows = finished.standings.map((standing) => {
    const all = (figure: keyof TrialFigures): number[] => standing.runs.map((run) => run[figure] ?? NaN);
    return [
      standing.contender.label,
      rounded(rateOf(standing)),
      `${rounded(Math.min(...all('perSecond')))} to ${rounded(Math.max(...all('perSecond')))}`,
      ...(['cpuMicroseconds', ...latencies] as const).map((figure) => rounded(median(all(figure)))),
    ];
  });
  const head = ['', 'Per second', 'Spread', 'CPU µs each', ...latencies.map((name) => `${name} ms`)];
  const lead = `${times(leadIn(finished))} the faster Nest peer${target ? ` (target ${times(target)})` : ''}`;
  return `### ${title}: ${lead}\n\n${table([head, ...rows])}`;
}
