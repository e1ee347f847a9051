import assert from 'node:assert';
import { randomInt, randomUUID } from 'node:crypto';
import type { Broker } from '../tools/broker/launcher.js';
import { percentile, rounded, table } from './stats.js';
import { inFreshProcess } from './fresh-process.js';
import { PREFETCH } from './libraries/library.js';
import { atRate, keepInFlight, payloadsOf, scaled, until } from './load.js';
import { startWarren } from './start-warren.js';

interface DelayRun {
  readonly url: string;
  readonly count: number;
  /** The publish rate. If omitted, messages are published as fast as the broker confirms them. */
  readonly perSecond?: number;
  /** Each delay is a random whole number of milliseconds in this range. */
  readonly delays: readonly [number, number];
}

/** How many milliseconds after their due time the delayed messages arrived. */
interface Lateness {
  readonly least: number;
  readonly p50: number;
  readonly p99: number;
}

const RATES = [250, 500, 1000, 2000, 4000, 8000, 16_000];
const SUSTAINED = { seconds: 10, p99: 1000 };
const payload = payloadsOf(250);

export async function measureLateness({ url, count, perSecond, delays }: DelayRun): Promise<Lateness> {
  const queue = randomUUID();
  const { rabbit, consumers } = await startWarren(url, { queues: { [queue]: { prefetch: PREFETCH } } });
  const lateness: number[] = [];
  await consumers.subscribe(queue, ({ due }: { due: number }) => void lateness.push(Date.now() - due));
  const send = (id: number): Promise<unknown> => {
    const delay = randomInt(delays[0], delays[1] + 1);
    return rabbit.send(queue, { ...payload(id), due: Date.now() + delay }, { delay, timeout: '1m' });
  };
  await (perSecond ? atRate(perSecond, count, send) : keepInFlight(500, count, send));
  await until(() => lateness.length >= count);
  const least = percentile(lateness, 0);
  assert(least >= 0, `A message came ${-least} ms early`);
  return { least, p50: percentile(lateness, 50), p99: percentile(lateness, 99) };
}

export async function fillWaitQueues({ url, count }: Pick<DelayRun, 'url' | 'count'>): Promise<object> {
  const { rabbit } = await startWarren(url, { queues: { later: {} } });
  await keepInFlight(500, count, (id) => rabbit.send('later', payload(id), { delay: '1h' }));
  return {};
}

export async function reportDelays(broker: Broker, scale: number): Promise<string> {
  const { url } = broker;
  const lateness = (run: Omit<DelayRun, 'url'>): Promise<Lateness> =>
    inFreshProcess(import.meta.url, measureLateness, { url, ...run });
  const show = ({ least, p50, p99 }: Lateness): string => `least ${least} ms, p50 ${p50} ms, p99 ${p99} ms`;

  const sustained = async (delays: DelayRun['delays']): Promise<string> => {
    let best = 0;
    for (const perSecond of RATES.slice(0, scaled(RATES.length, scale))) {
      const { p99 } = await lateness({
        perSecond,
        delays,
        count: scaled(perSecond * SUSTAINED.seconds, scale),
      });
      if (p99 > SUSTAINED.p99) break;
      best = perSecond;
    }
    return `${rounded(best)} a second`;
  };

  const steady = {
    count: scaled(2000, scale),
    perSecond: 100,
    delays: [1000, 1000 + scaled(9000, scale)],
  } as const;
  const rows = [
    ['Lateness at 100 a second, while wait queues are first declared', show(await lateness(steady))],
  ];
  rows.push(['Lateness at 100 a second', show(await lateness(steady))]);

  const count = scaled(100_000, scale);
  const before = await memoryOf(broker);
  await inFreshProcess(import.meta.url, fillWaitQueues, { url, count });
  const bytesEach = ((await memoryOf(broker)) - before) / count;
  rows.push([
    `Lateness at 100 a second, with ${rounded(count)} others waiting`,
    show(await lateness(steady)),
  ]);
  rows.push(['Broker memory for each of those', `${rounded(bytesEach)} bytes`]);

  rows.push(['Highest rate sustained, with a delay of 2 s', await sustained([2000, 2000])]);
  rows.push(['Highest rate sustained, with any delay from 1 s to 3 s', await sustained([1000, 3000])]);
  return `### Delays\n\n${table([['', 'Measured'], ...rows])}`;
}

async function memoryOf(broker: Broker): Promise<number> {
  return Number(
    await broker.ctl('eval', '[erlang:garbage_collect(P) || P <- processes()], erlang:memory(total).'),
  );
}
