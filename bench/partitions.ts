import assert from 'node:assert';
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { QueueConfig } from 'nestjs-warren';
import type { Broker } from '../tools/broker/launcher.js';
import { inFreshProcess } from './fresh-process.js';
import { keepInFlight, payloadsOf, scaled, until } from './load.js';
import { startWarren } from './start-warren.js';
import { median, rounded, stopwatch, table, times } from './stats.js';

const PARTITIONS = 32;
const KEYS = 1000;
const HANDLER_TIME = 5;
const CONSUMED: QueueConfig = { partitions: PARTITIONS, concurrency: 2, prefetch: 10 };
const ROUNDS = 3;

/** The partitions fall differently in each round, so the median needs more of them. */
const SPREAD_ROUNDS = 7;

const payload = payloadsOf(250);

interface Job {
  readonly url: string;
  readonly queue: string;
  readonly count: number;
}

/** When each message of one instance was handled, in ms since the epoch. */
interface Handled {
  readonly handledAt: number[];
}

/** One instance. It subscribes, but its handlers wait for the signal `start`. After `stop`, it ends once it is idle. */
export async function consumeAsInstance({ url, queue }: Job): Promise<Handled> {
  const { consumers, rabbit, monitor } = await startWarren(url, {
    exchanges: { [queue]: { type: 'fanout' } },
    queues: {
      [queue]: CONSUMED,
      signals: { name: `${queue}.signals`, perInstance: true, bindings: [{ exchange: queue }] },
    },
  });
  const handledAt: number[] = [];
  let signal: unknown;
  await consumers.subscribe('signals', (received) => (signal = received));
  await consumers.subscribe(queue, async () => {
    while (signal === undefined) await sleep(20);
    await sleep(HANDLER_TIME);
    handledAt.push(performance.timeOrigin + performance.now());
  });
  await rabbit.send(`${queue}.ready`, {});
  const isIdle = (): boolean =>
    monitor.status().consumers.every(({ running, waiting }) => running + waiting === 0);
  await until(() => signal === 'stop' && isIdle());
  await consumers.drain();
  return { handledAt };
}

interface Consumed {
  /** Messages a second, until the first instance runs out of work. */
  readonly busyRate: number;
  /** Messages a second, until the backlog is gone. */
  readonly overallRate: number;
}

/** Starts the instances, fills the queue, and then lets their handlers work it off. */
export async function consumeBacklog(job: Job & { readonly instances: number }): Promise<Consumed> {
  const { url, queue, count, instances } = job;
  const ready = `${queue}.ready`;
  const { rabbit, admin } = await startWarren(url, {
    exchanges: { [queue]: { type: 'fanout' } },
    queues: { [queue]: CONSUMED, [ready]: {} },
  });
  await admin.purge(ready);
  const running = Array.from({ length: instances }, () =>
    inFreshProcess(import.meta.url, consumeAsInstance, job),
  );
  await until(async () => (await admin.inspect(ready)).messages === instances);
  await keepInFlight(500, count, (id) => rabbit.send(queue, payload(id), { partitionKey: id % KEYS }));
  await rabbit.publish(queue, '', 'start');
  do await sleep(500);
  while ((await admin.inspect(queue)).messages > 0);
  await rabbit.publish(queue, '', 'stop');

  const each = (await Promise.all(running)).map(({ handledAt }) => handledAt);
  const all = each.flat().toSorted((a, b) => a - b);
  assert.equal(all.length, count);
  const rateUntil = (end: number): number =>
    (all.filter((time) => time <= end).length * 1000) / (end - all[0]!);
  const firstIdle = Math.min(...each.flatMap((handledAt) => handledAt.at(-1) ?? []));
  return { busyRate: rateUntil(firstIdle), overallRate: rateUntil(all.at(-1)!) };
}

/** Publishes through a topic exchange, 500 at a time, and returns the confirmed messages a second. */
export async function publishTo(job: Job & { readonly partitions?: number }): Promise<{ rate: number }> {
  const { url, queue, count, partitions } = job;
  const { rabbit, admin } = await startWarren(url, {
    exchanges: { [queue]: {} },
    queues: {
      [queue]: { type: 'quorum', partitions, bindings: [{ exchange: queue, routingKey: 'order.#' }] },
    },
  });
  const publish = (id: number): Promise<unknown> =>
    rabbit.publish(queue, 'order.paid', payload(id), partitions ? { partitionKey: id % KEYS } : {});
  await keepInFlight(500, count / 5, publish);
  await admin.purge(queue);
  const read = stopwatch();
  await keepInFlight(500, count, publish);
  const { milliseconds } = read();
  assert.equal(await admin.purge(queue), count);
  return { rate: (count * 1000) / milliseconds };
}

async function reportConsuming(url: string, scale: number): Promise<string> {
  const queue = randomUUID();
  const measure = (instances: number): Promise<Consumed> =>
    inFreshProcess(import.meta.url, consumeBacklog, {
      url,
      queue,
      instances,
      count: scaled(1500, scale) * instances,
    });
  const one = await measure(1);
  const rounds: Consumed[] = [];
  while (rounds.length < scaled(SPREAD_ROUNDS, scale)) rounds.push(await measure(4));
  const row = (label: string, figure: keyof Consumed): string[] => {
    const ratios = rounds.map((round) => round[figure] / one[figure]);
    const range = `${times(Math.min(...ratios))} to ${times(Math.max(...ratios))}`;
    return [label, rounded(one[figure]), rounded(median(ratios) * one[figure]), times(median(ratios)), range];
  };
  return table([
    [`Handled a second, on ${PARTITIONS} partitions`, 'One instance', 'Four', 'Gain', 'Range'],
    row('While every instance has work', 'busyRate'),
    row('Until the backlog is gone', 'overallRate'),
  ]);
}

async function reportPublishing(url: string, scale: number): Promise<string> {
  const kinds = [undefined, 8, PARTITIONS].map((partitions) => ({
    partitions,
    queue: randomUUID(),
    rates: [] as number[],
  }));
  for (let round = 0; round < scaled(ROUNDS, scale); round++) {
    for (const { partitions, queue, rates } of kinds) {
      const job = { url, queue, partitions, count: scaled(15_000, scale) };
      rates.push((await inFreshProcess(import.meta.url, publishTo, job)).rate);
    }
  }
  const plain = median(kinds[0]!.rates);
  return table([
    ['Publishing to', 'Confirmed a second', 'Against plain'],
    ...kinds.map(({ partitions, rates }) => [
      partitions ? `${partitions} partitions` : 'A plain quorum queue',
      rounded(median(rates)),
      times(median(rates) / plain),
    ]),
  ]);
}

export async function reportPartitions({ url }: Pick<Broker, 'url'>, scale: number): Promise<string> {
  return `### Partitions\n\n${await reportConsuming(url, scale)}\n\n${await reportPublishing(url, scale)}`;
}
