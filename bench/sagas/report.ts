import type { Broker } from '../../tools/broker/launcher.js';
import { startPostgres } from '../../tools/postgres/launcher.js';
import { inFreshProcess } from '../fresh-process.js';
import { scaled } from '../load.js';
import { median, rounded, table, times } from '../stats.js';
import { measureSagas, ONE_KEY_MESSAGES } from './measure.js';
import { measureWeek } from './week.js';

export async function reportSagas(broker: Broker, scale: number): Promise<string> {
  const postgres = await startPostgres();
  const sizes = { few: scaled(10_000, scale), many: scaled(1_000_000, scale), steps: scaled(3000, scale) };
  const run = { brokerUrl: broker.url, databaseUrl: postgres.url, ...sizes };
  const { rounds, oneKey } = await inFreshProcess(import.meta.resolve('./measure.js'), measureSagas, run);
  await postgres.stop();
  const { start, week } = await inFreshProcess(import.meta.resolve('./week.js'), measureWeek, undefined);

  const [byHand, few, many] = [median(rounds.byHand), median(rounds.few), median(rounds.many)];
  return `### Sagas\n\n${table([
    ['', 'Measured'],
    ['A handler with the inbox and outbox', `${rounded(1000 / byHand)} steps a second`],
    [
      `A saga, with ${rounded(run.few)} open`,
      `${rounded(1000 / few)} steps a second, ${times(byHand / few)} that rate`,
    ],
    [
      `A saga, with ${rounded(run.many)} open`,
      `${rounded(1000 / many)} steps a second, ${times(many / few)} the time for each`,
    ],
    [
      `${ONE_KEY_MESSAGES} messages at once for one key`,
      `${oneKey.count} counted in ${rounded(oneKey.milliseconds)} ms, ${oneKey.failed} retried or parked`,
    ],
    ['A week on MemoryBroker and PGlite', `${rounded(week)} ms, after ${rounded(start)} ms to start`],
  ])}`;
}
