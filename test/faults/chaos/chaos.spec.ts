import { existsSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, it } from 'vitest';
import { startCluster, type Cluster } from '../../../tools/broker/cluster.js';
import type { QueueContents } from '../../../tools/broker/queue-contents.js';
import { observe, unique } from '../../support/index.js';
import { deadLettersRetryAfter } from '../../support/own-broker.js';
import { violationsIn, LATE, lateIn } from './audit.js';
import { saveFailedRun } from './save-failed-run.js';
import { FAULTS } from './faults.js';
import { reportOf } from './report.js';
import { runChaos, type ChaosOptions } from './run.js';
import { Traffic } from './traffic.js';

/** `npm run chaos` sets this, with a folder for the results. */
const settings: ChaosOptions & { nodes: number; folder?: string } = process.env.CHAOS
  ? JSON.parse(process.env.CHAOS)
  : { seed: 1, messages: 3000, nodes: 1 };
const { seed, messages, rounds = 1, nodes, folder } = settings;

let cluster: Cluster;
beforeAll(async () => {
  // The nodes share the cores. More Erlang schedulers than cores would only add context switches.
  const schedulers = Math.ceil(availableParallelism() / nodes);
  // `npm run chaos` reports recovery times, so it keeps RabbitMQ's default interval for retrying dead letters.
  const erlangFlags = folder ? `+S ${schedulers}:${schedulers}` : deadLettersRetryAfter(2000);
  cluster = await startCluster(nodes, { erlangFlags });
}, 600_000);
afterAll(() => cluster?.stop());

it(
  `keeps every promise under chaos (--seed ${seed} --messages ${messages})`,
  { timeout: 900_000 + rounds * 900_000 + messages * 60 },
  async () => {
    const log = (line: string) => console.log(`${new Date().toISOString()} ${line}`);
    const watched = folder ? { log, shouldStop: () => existsSync(join(folder, 'stop')) } : {};

    const result = await runChaos(cluster.nodes, { ...settings, ...watched });

    const { ledger, faultResults, held, problems } = result;
    const report = [
      `seed: ${seed}`,
      `nodes: ${nodes}`,
      reportOf(ledger, faultResults, held),
      ...problems,
    ].join('\n');
    console.log(report);
    if (folder) await writeFile(join(folder, 'report.txt'), `${report}\n`);
    if (folder && problems.length > 0) await saveFailedRun(folder, result, cluster.nodes);
    expect(problems).toEqual([]);
  },
);

it('finds the messages that a consumer loses by acking before its handler', async () => {
  const { ledger, held, problems } = await runChaos(cluster.nodes, {
    seed,
    messages: 200,
    faults: FAULTS.filter(({ name }) => name === 'consumer: kill -9'),
    consumerRole: 'consumer that acks first',
  });

  const ackedButNotHandled = ledger
    .records()
    .filter(({ isConfirmed, arrivedAt, handled }) => isConfirmed && arrivedAt !== undefined && handled === 0);
  expect(ackedButNotHandled.length).toBeGreaterThan(0);
  expect(violationsIn(ledger, held).lost).toEqual(
    expect.arrayContaining(ackedButNotHandled.map(({ id }) => id)),
  );
  expect(problems).toContainEqual(expect.stringMatching(/^lost: [1-9]/));
});

it('distinguishes messages that are late in the delay ladder from messages that are lost there', async () => {
  const broker = cluster.nodes[0]!;
  const urls = [[broker.url]];
  const traffic = new Traffic({ seed, rate: 0, producers: urls, consumers: urls, secondType: 'classic' });
  const { ledger } = traffic;
  const observer = await observe(broker.url);
  await traffic.start();
  const refuseAll = JSON.stringify({ 'max-length': 0, overflow: 'reject-publish' });
  await broker.ctl('set_policy', 'full', `^${unique('second')}$`, refuseAll);

  traffic.burst(3, { kind: 'delayed', queue: 'first', viaExchange: false, delay: 600_000 });
  traffic.burst(2, { kind: 'delayed', queue: 'second', viaExchange: false, delay: 200 });
  await expect.poll(() => ledger.unfinished.size, { timeout: 60_000 }).toBe(5);
  const waitQueue = unique('delay.v1.wait.600000');
  await expect.poll(() => observer.queueExists(waitQueue), { timeout: 60_000 }).toBe(true);
  await expect.poll(() => observer.count(waitQueue), { timeout: 60_000 }).toBe(3);
  await (await observer.channel()).purgeQueue(waitQueue);

  let gate: QueueContents | undefined;
  const held = await traffic.finish(broker, {
    async onHeld(queues) {
      if (gate || Date.now() < ledger.record(4).sentAt + 200 + LATE) return;
      gate = queues.find(({ deadLetters }) => deadLetters >= 2);
      expect(await observer.count(gate!.queue)).toBe(0);
      await broker.ctl('clear_policy', 'full');
    },
  });

  expect(gate).toEqual({ queue: expect.stringContaining('.gate.'), messages: 2, deadLetters: 2 });
  expect(held).toEqual([]);
  expect(lateIn(ledger)).toEqual([3, 4]);
  expect(violationsIn(ledger, held).lost).toEqual([0, 1, 2]);
});
