import type { Broker } from '../../tools/broker/launcher.js';
import { startPostgres } from '../../tools/postgres/launcher.js';
import { startRedis } from '../../tools/redis/launcher.js';
import { inFreshProcess } from '../fresh-process.js';
import { rounded, table, times } from '../stats.js';
import { type Measured, measureSchedules, RATE, sizesOf } from './measure.js';
import { measureDepartures } from './warren.js';

/** An append-only file that is synced once a second. It is never rewritten, which would disturb a measurement. */
const REDIS_SETTINGS = {
  appendonly: 'yes',
  appendfsync: 'everysec',
  'auto-aof-rewrite-percentage': '0',
  save: '',
};

export async function reportSchedules(broker: Broker, scale: number): Promise<string> {
  const [postgres, redis] = await Promise.all([startPostgres(), startRedis(REDIS_SETTINGS)]);
  const sizes = sizesOf(scale);
  const run = { brokerUrl: broker.url, databaseUrl: postgres.url, redis: redis.connection, ...sizes };
  const measure = (library: 'warren' | 'bullmq'): Promise<Measured> =>
    inFreshProcess(import.meta.resolve('./measure.js'), measureSchedules, { ...run, library });

  const warren = await measure('warren');
  const { relay, scheduled } = await inFreshProcess(import.meta.resolve('./warren.js'), measureDepartures, {
    ...run,
    count: sizes.burst,
    lead: warren.lead,
  });
  await postgres.stop();
  const bullmq = await measure('bullmq');
  await redis.stop();

  const perSecond = (each: number): string => `${rounded(1000 / each)} a second`;
  const row = (title: string, show: (measured: Measured) => string, target = ''): string[] => [
    title,
    show(warren),
    show(bullmq),
    target,
  ];
  const calls = (title: string, call: 'schedule' | 'cancel'): string[][] => [
    row(`${title}, with ${rounded(sizes.few)} waiting`, ({ few }) => perSecond(few[call])),
    row(
      `${title}, with ${rounded(sizes.many)} waiting`,
      ({ few, many }) => `${perSecond(many[call])}, ${times(many[call] / few[call])} the cost`,
      'At most 2× the cost',
    ),
  ];
  return `### Schedules\n\n${table([
    ['', 'nestjs-warren', `BullMQ on Redis ${redis.version}`, 'Target'],
    ...calls('Scheduling', 'schedule'),
    ...calls('Cancelling', 'cancel'),
    row(
      `Lateness at ${RATE} a second`,
      ({ lateness: { p50, p99 } }) => `p50 ${p50} ms, p99 ${p99} ms`,
      'p99 under 250 ms',
    ),
    row(`${rounded(sizes.burst)} due at once, until handled`, ({ burst }) => perSecond(burst)),
    [
      `${rounded(sizes.burst)} due at once, until in the broker`,
      `${perSecond(scheduled)}, ${times(relay / scheduled)} the relay's rate`,
      '',
      'At least 0.5×',
    ],
    row(
      'Queries of an idle app',
      (measured) => `${rounded(measured.idleRequestsPerSecond)} a second`,
      'A few',
    ),
  ])}`;
}
