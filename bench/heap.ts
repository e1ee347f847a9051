import assert from 'node:assert';
import { setTimeout as sleep } from 'node:timers/promises';
import type { RabbitError } from 'nestjs-warren';
import type { Broker } from '../tools/broker/launcher.js';
import { rounded, table } from './stats.js';
import { inFreshProcess } from './fresh-process.js';
import { PREFETCH } from './libraries/library.js';
import { keepInFlight, type Payload, payloadsOf, scaled, until } from './load.js';
import { startWarren } from './start-warren.js';

interface Checkpoint {
  readonly messages: number;
  readonly heapBytes: number;
  readonly retries: number;
  readonly timeouts: number;
  readonly reconnects: number;
}

/** Every nth message fails its first attempt, and is accompanied by an RPC request that times out. */
const FAIL_EVERY = 100;
const DISCONNECT_INTERVAL = 4000;

export async function measureHeap({ url, marks }: { url: string; marks: number[] }): Promise<Checkpoint[]> {
  const { rabbit, consumers, monitor } = await startWarren(url, {
    publish: { timeout: '1m' },
    queues: { work: { prefetch: PREFETCH, retry: { delays: [10] } }, unanswered: {} },
  });
  const counts = { retries: 0, timeouts: 0, reconnects: 0 };
  monitor.events$.subscribe(({ type }) => {
    if (type === 'message.retried') counts.retries++;
    if (type === 'consumer.lost') counts.reconnects++;
  });

  const seen = new Uint8Array(Math.max(...marks));
  let handled = 0;
  await consumers.subscribe('work', ({ id }: Payload, { attempt }) => {
    if (id % FAIL_EVERY === 0 && attempt === 1) throw new Error('Not yet');
    if (!seen[id]) handled++;
    seen[id] = 1;
  });

  const payload = payloadsOf(250);
  const send = async (id: number): Promise<void> => {
    await rabbit.send('work', payload(id));
    if (id % FAIL_EVERY !== 0) return;
    await rabbit.request('', 'unanswered', {}, { timeout: 50 }).catch(({ code }: RabbitError) => {
      if (code === 'RPC_TIMEOUT') counts.timeouts++;
    });
  };

  const checkpoints: Checkpoint[] = [];
  for (const messages of marks) {
    const first = handled;
    await keepInFlight(500, messages - first, (index) => send(first + index));
    await until(() => handled === messages);
    assert(gc, 'Run with --expose-gc');
    gc();
    checkpoints.push({ messages, heapBytes: process.memoryUsage().heapUsed, ...counts });
  }
  return checkpoints;
}

export async function reportHeap(broker: Broker, scale: number): Promise<string> {
  const marks = [100_000, 1_000_000].map((mark) => scaled(mark, scale));
  let running = true;
  const disconnect = async (): Promise<void> => {
    while (await sleep(DISCONNECT_INTERVAL).then(() => running))
      await broker.ctl('close_all_connections', 'benchmark');
  };
  const [checkpoints] = await Promise.all([
    inFreshProcess(import.meta.url, measureHeap, { url: broker.url, marks }).finally(() => (running = false)),
    disconnect(),
  ]);
  const rows = checkpoints.map(({ messages, heapBytes, retries, timeouts, reconnects }) =>
    [messages, heapBytes / 2 ** 20, retries, timeouts, reconnects].map(rounded),
  );
  return `### Heap\n\n${table([['Messages', 'Heap MiB', 'Retries', 'RPC timeouts', 'Reconnects'], ...rows])}`;
}
