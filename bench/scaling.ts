import assert from 'node:assert';
import { randomUUID } from 'node:crypto';
import type { Broker } from '../tools/broker/launcher.js';
import { type Cost, rounded, stopwatch, table, times } from './stats.js';
import { inFreshProcess } from './fresh-process.js';
import { PREFETCH } from './libraries/library.js';
import { keepInFlight, payloadsOf, scaled, until } from './load.js';
import { startWarren } from './start-warren.js';

interface Job {
  readonly url: string;
  readonly size: number;
  readonly scale: number;
}

const payload = payloadsOf(250);

export async function startWithQueues({ url, size }: Job): Promise<Cost> {
  const exchange = randomUUID();
  const queues = Array.from({ length: size }, (_, index) => {
    return [`${exchange}.${index}`, { bindings: [{ exchange, routingKey: `key.${index}` }] }] as const;
  });
  const read = stopwatch();
  await startWarren(url, {
    connection: { url, connectTimeout: '5m' },
    exchanges: { [exchange]: {} },
    queues: Object.fromEntries(queues),
  });
  return read();
}

/** Times consuming a fixed backlog with `size` handlers on one queue, each with a wildcard routing key. */
export async function consumeWithHandlers({ url, size, scale }: Job): Promise<Cost> {
  const name = randomUUID();
  const count = scaled(30_000, scale);
  const { rabbit, consumers } = await startWarren(url, {
    exchanges: { [name]: { type: 'fanout' } },
    queues: { [name]: { prefetch: PREFETCH, bindings: [{ exchange: name }] } },
  });
  let handled = 0;
  for (let index = 0; index < size; index++) {
    await consumers.subscribe(name, () => ++handled, { routingKey: `order.*.kind${index}` });
  }
  await consumers.pause(name);
  await keepInFlight(500, count, (id) => rabbit.publish(name, `order.${id}.kind${id % size}`, payload(id)));
  const read = stopwatch();
  await consumers.resume(name);
  await until(() => handled === count);
  return read();
}

export async function publishAtOnce({ url, size }: Job): Promise<Cost> {
  const queue = randomUUID();
  const { rabbit, admin } = await startWarren(url, { publish: { timeout: '5m' }, queues: { [queue]: {} } });
  await keepInFlight(500, size / 10, (id) => rabbit.send(queue, payload(id)));
  await admin.purge(queue);
  const read = stopwatch();
  await keepInFlight(size, size, (id) => rabbit.send(queue, payload(id)));
  const cost = read();
  assert.equal(await admin.purge(queue), size);
  return cost;
}

export async function reportScaling({ url }: Broker, scale: number): Promise<string> {
  const rows = [['', 'Time', 'Growth', 'Client CPU', 'Growth']];
  for (const [what, measurement, full] of [
    ['Handlers on a queue', consumeWithHandlers, 10],
    ['Pending publishes', publishAtOnce, 10_000],
    ['Queues at start-up', startWithQueues, 100],
  ] as const) {
    const size = scaled(full, scale);
    const small = await inFreshProcess(import.meta.url, measurement, { url, size, scale });
    const large = await inFreshProcess(import.meta.url, measurement, { url, size: size * 10, scale });
    const cells = (['milliseconds', 'cpuMilliseconds'] as const).flatMap((figure) => [
      `${rounded(small[figure])}, then ${rounded(large[figure])} ms`,
      times(large[figure] / small[figure]),
    ]);
    rows.push([`${what}: ${rounded(size)}, then ${rounded(size * 10)}`, ...cells]);
  }
  return `### Ten times the work\n\n${table(rows)}`;
}
