import assert from 'node:assert';
import { randomUUID } from 'node:crypto';
import { connect, type ConfirmChannel } from 'amqplib';
import { median, rounded, table, times } from './stats.js';
import { inFreshProcess } from './fresh-process.js';
import { sendConfirmed } from './libraries/amqplib.js';
import { NEST_PATTERN, queueOptions } from './libraries/library.js';
import { keepInFlight, payloadsOf, scaled, until } from './load.js';
import { type Competitor, competitorsIn, type Scenario } from './scenarios.js';
import { runTrial, type Trial, TRIAL_MODULE, type TrialResult } from './trial.js';

export interface LibraryResult {
  readonly competitor: Competitor;
  readonly runs: TrialResult[];
}

export interface Comparison {
  readonly scenario: Scenario;
  readonly results: readonly LibraryResult[];
}

/** Runs without `noDelay` do only this fraction of the calls, since each can take a hundred times as long. */
const SHARE_WITHOUT_NO_DELAY = { sequential: 1 / 100, concurrent: 1 / 10 };

/** No ratio uses the rows that are only shown for reference, so they run only once. */
const REFERENCE_ROUNDS = 1;

/** Runs a scenario for every library over several rounds, rotating their order so that none always runs first. */
export async function compare(url: string, scenario: Scenario, scale: number): Promise<Comparison> {
  const connection = await connect(url, { noDelay: true });
  const channel = await connection.createConfirmChannel();
  const results = competitorsIn(scenario).map((competitor): LibraryResult => ({ competitor, runs: [] }));
  for (let round = 0; round < scaled(scenario.rounds, scale); round++) {
    const running =
      round < REFERENCE_ROUNDS ? results : [...withRole(results, 'ours'), ...withRole(results, 'peer')];
    const first = round % running.length;
    for (const { competitor, runs } of [...running.slice(first), ...running.slice(0, first)]) {
      runs.push(await checkedTrial(channel, trialOf(url, scenario, competitor, scale)));
    }
  }
  await connection.close();
  return { scenario, results };
}

function trialOf(url: string, scenario: Scenario, { library, role }: Competitor, scale: number): Trial {
  const noDelay = role !== 'peer without noDelay';
  const share = noDelay ? 1 : SHARE_WITHOUT_NO_DELAY[scenario.inFlight === 1 ? 'sequential' : 'concurrent'];
  const count = scaled(scenario.count, scale * share);
  const warmUp = scaled(scenario.warmUp, scale * share);
  return { ...scenario, url, library, noDelay, count, warmUp, queue: randomUUID() };
}

/** Runs a trial on a new queue, and then checks the queue's message count to verify that the work was done. */
async function checkedTrial(channel: ConfirmChannel, trial: Trial): Promise<TrialResult> {
  const { queue, work, library } = trial;
  const total = trial.warmUp + trial.count;
  await channel.assertQueue(queue, queueOptions(trial));
  if (work === 'consume') {
    const payload = payloadsOf(trial.bytes);
    const body = (id: number): unknown =>
      library === 'nest' ? { pattern: NEST_PATTERN, data: payload(id) } : payload(id);
    await keepInFlight(500, total, (id) => sendConfirmed(channel, queue, body(id), 'application/json'));
  }

  const output = await inFreshProcess(TRIAL_MODULE, runTrial, trial);

  await until(async () => (await channel.checkQueue(queue)).consumerCount === 0);
  const { messageCount } = await channel.deleteQueue(queue);
  await channel.deleteQueue(`${queue}.dlq`);
  assert.equal(messageCount, work === 'publish' ? total : 0, `${library} left ${messageCount} messages`);
  return output;
}

export function rateOf({ runs }: LibraryResult): number {
  return median(runs.map(({ perSecond }) => perSecond));
}

function cpuOf({ runs }: LibraryResult): number {
  return median(runs.map(({ cpuMicroseconds }) => cpuMicroseconds));
}

function withRole(results: readonly LibraryResult[], role: Competitor['role']): LibraryResult[] {
  return results.filter(({ competitor }) => competitor.role === role);
}

/** A figure of nestjs-warren, divided by that of the faster competing Nest library. */
export function ratioToPeer({ results }: Comparison, figureOf: (result: LibraryResult) => number): number {
  const [faster] = withRole(results, 'peer').toSorted((a, b) => rateOf(b) - rateOf(a));
  return figureOf(withRole(results, 'ours')[0]!) / figureOf(faster!);
}

export function reportComparison(finished: Comparison): string {
  const { title, target, work } = finished.scenario;
  const latencies = work === 'call' ? (['p50', 'p99'] as const) : [];
  const rows = finished.results.map((result) => {
    const all = (figure: keyof TrialResult): number[] => result.runs.map((run) => run[figure] ?? NaN);
    return [
      result.competitor.label,
      rounded(rateOf(result)),
      `${rounded(Math.min(...all('perSecond')))} to ${rounded(Math.max(...all('perSecond')))}`,
      ...(['cpuMicroseconds', ...latencies] as const).map((figure) => rounded(median(all(figure)))),
    ];
  });
  const head = ['', 'Per second', 'Spread', 'CPU µs each', ...latencies.map((name) => `${name} ms`)];
  const rate = `${times(ratioToPeer(finished, rateOf))} the rate of the faster Nest peer (target ${times(target.rate)})`;
  const cpu = `${times(ratioToPeer(finished, cpuOf))} its CPU (target at most ${times(target.cpu)})`;
  return `### ${title}\n\n${rate}, with ${cpu}.\n\n${table([head, ...rows])}`;
}
