import { appendFileSync, closeSync, openSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { RabbitAdmin, type RabbitConfig } from 'nestjs-warren';
import { expect, onTestFinished } from 'vitest';
import type { Broker } from '../../../tools/broker/launcher.js';
import { startApp } from '../../support/index.js';
import { scratchFolder } from '../../support/processes.js';
import { numbers } from '../../support/watch-app.js';
import { runProgram } from '../programs/run.js';
import { PartitionAudit } from './partition-audit.js';

export const NODE_KILLED = 'kill a node';
const INSTANCE_KILLED = 'kill -9';

const STEPS = [
  'join',
  'join',
  'join',
  'SIGTERM',
  'join',
  INSTANCE_KILLED,
  'join',
  NODE_KILLED,
  'SIGTERM',
  INSTANCE_KILLED,
  'SIGTERM',
] as const;

/** The run fails if no new message is handled for this long. */
const PATIENCE = 120_000;

/**
 * Sends messages to a partitioned queue while its instances go from one to four and back, and a node is killed. Each
 * step happens in the middle of its share of the messages, and the next share waits until that one is handled.
 */
export async function runPartitionedLoad(nodes: readonly Broker[], messages: number) {
  const keys = Math.max(Math.ceil(messages / 100), 100);
  const share = Math.ceil(messages / STEPS.length);
  // A small share gets a slower handler, so that it is still being handled when its step happens.
  const handlerTime = Math.ceil(20_000 / share);
  const configFor = (instance: number): RabbitConfig => ({
    connection: {
      urls: nodes.map((_, index) => nodes[(index + instance) % nodes.length]!.url),
      heartbeat: '15s',
      connectTimeout: '2m',
    },
    publish: { timeout: '1m' },
    queues: { orders: { partitions: 16, retry: { delays: [20] } } },
  });
  const { app, rabbit } = await startApp({ config: configFor(0) });
  const { file, audit, untilHandled } = await followLog();

  let sent = 0;
  let isOver = false;
  onTestFinished(() => void (isOver = true));
  const lastOfKey: Promise<void>[] = [];
  /** A key's next message waits for the confirm of this one, which is sent again if it fails. */
  async function send(id: number) {
    const [partitionKey, position] = [id % keys, Math.floor(id / keys)];
    const payload = { position, fails: (partitionKey + position) % 20 === 0 };
    await lastOfKey[partitionKey];
    const attempt = () => rabbit.send('orders', payload, { partitionKey }).then(Boolean, () => isOver);
    while (!(await attempt())) await sleep(100);
  }

  const instances: ReturnType<typeof runProgram>[] = [];
  let started = 0;
  async function connect() {
    const id = started++;
    const instance = runProgram(['partition-worker', file, `i${id}`, String(handlerTime)], configFor(id));
    await instance.prints(/^connected$/m);
    return async () => {
      instance.signal('SIGUSR2');
      await instance.prints(/^consuming$/m);
      instances.push(instance);
    };
  }
  async function stop(signal: NodeJS.Signals) {
    const instance = instances.shift()!;
    instance.signal(signal);
    await instance.ended;
  }

  const startFirst = await connect();
  await startFirst();
  for (const step of STEPS) {
    const consume = step === 'join' ? await connect() : undefined;
    const before = sent;
    for (const id of numbers(Math.min(share, messages - sent), sent)) lastOfKey[id % keys] = send(id);
    sent = Math.min(sent + share, messages);
    await untilHandled(before + share / 4);

    appendFileSync(file, `step ${step}\n`);
    if (consume) await consume();
    // The first node has the publisher, a third of the instances, and the leaders of the partitions.
    else if (step === NODE_KILLED) await nodes[0]!.kill();
    else await stop(step === INSTANCE_KILLED ? 'SIGKILL' : 'SIGTERM');
    await untilHandled(sent);
    await Promise.all(lastOfKey);
    if (step === NODE_KILLED) await nodes[0]!.restart();
  }

  const admin = app.get(RabbitAdmin);
  await expect.poll(() => admin.inspect('orders')).toMatchObject({ messages: 0 });
  await stop('SIGTERM');
  await untilHandled(sent);
  return { audit, keys, parked: await admin.deadLetters('orders').list() };
}

async function followLog() {
  const file = join(await scratchFolder(), 'handled.log');
  writeFileSync(file, '');
  const descriptor = openSync(file, 'r');
  onTestFinished(() => closeSync(descriptor));
  const audit = new PartitionAudit();
  let rest = '';

  async function untilHandled(count: number) {
    for (let [seen, since] = [-1, 0]; ; await sleep(10)) {
      const lines = (rest + readFileSync(descriptor, 'utf8')).split('\n');
      rest = lines.pop()!;
      for (const line of lines) audit.read(line);
      expect(audit.skippedAhead.slice(0, 10)).toEqual([]);
      if (audit.handled >= count) return;
      if (audit.handled > seen) [seen, since] = [audit.handled, Date.now()];
      if (Date.now() - since > PATIENCE) throw new Error(`Only ${seen} of ${count} messages were handled.`);
    }
  }
  return { file, audit, untilHandled };
}
