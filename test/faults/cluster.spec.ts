import { connect } from 'amqplib';
import { afterAll, beforeAll, expect, it } from 'vitest';
import { startCluster, type Cluster } from '../../tools/broker/cluster.js';
import type { Broker } from '../../tools/broker/launcher.js';
import { eventually, unique } from '../support/index.js';
import { audit } from './chaos/audit.js';
import { SLOW } from './chaos/orders.js';
import { QUEUES } from './chaos/protocol.js';
import { reportOf } from './chaos/report.js';
import type { Landing } from './chaos/run.js';
import { PATIENCE, Traffic } from './chaos/traffic.js';

let cluster: Cluster;
beforeAll(async () => void (cluster = await startCluster(3)), 600_000);
afterAll(() => cluster?.stop());

async function leaderOf(key: string) {
  const queues = await cluster.nodes[0]!.ctl('list_queues', 'name', 'leader', 'members');
  const [, leader, members] = queues
    .split('\n')
    .map((line) => line.split('\t'))
    .find(([name]) => name === unique(key))!;
  for (const { node } of cluster.nodes) expect(members).toContain(node.name);
  return cluster.nodes.find(({ node }) => leader!.includes(node.name))!;
}

/** Resolves once a plain client of this node can bind each of the app's queues, and hears from its leader. */
function serves({ url }: Broker) {
  return eventually(async () => {
    const connection = (await connect(url, { noDelay: true })).on('error', () => {});
    try {
      const channel = (await connection.createChannel()).on('error', () => {});
      for (const key of [...QUEUES, 'requests']) {
        await channel.bindQueue(unique(key), unique('orders'), `probe.${Date.now()}`);
        // Whatever it is given meanwhile goes back when the connection closes.
        await channel.prefetch(1);
        await channel.cancel((await channel.consume(unique(key), () => {})).consumerTag);
      }
    } finally {
      await connection.close();
    }
  }, PATIENCE);
}

it('loses nothing, and consumes again within 5 s, as the leader is killed and each node restarts', async () => {
  const { nodes } = cluster;
  const from = (first: number) => nodes.map((_, index) => nodes[(first + index) % nodes.length]!.url);
  const traffic = new Traffic({
    seed: 1,
    rate: 100,
    producers: [from(0)],
    consumers: [from(0), from(1)],
    secondType: 'quorum',
  });
  const { ledger } = traffic;
  const processes = () => traffic.members.map(({ process }) => process);
  const landings: Landing[] = [];

  async function takeDown(fault: string, victim: Broker, end: () => Promise<void>) {
    await traffic.reach(ledger.sentCount + 100);
    traffic.burst(10, { work: SLOW });
    traffic.burst(10, { kind: 'delayed', queue: 'first', delay: 2000 });
    traffic.burst(10, { kind: 'failing always', queue: 'second', delay: 0 });
    await traffic.next('a retry', (entry) => entry.type === 'failed' && entry.attempt === 2);
    traffic.burst(10, { work: SLOW });
    const { at } = await traffic.next('a publish', ({ type }) => type === 'sent');

    traffic.limit = ledger.sentCount + 200;
    await end();
    await Promise.all(nodes.filter((node) => node !== victim).map(serves));
    landings.push({ fault, recovery: await traffic.recovery(), inFlight: ledger.inFlight(processes(), at) });

    // Only so many more, however long the boot takes.
    traffic.limit = ledger.sentCount + 200;
    await victim.restart();
    await serves(victim);
  }

  await traffic.start();
  await traffic.reach(100);
  const leader = await leaderOf('first');
  await takeDown('kill -9 of the leader', leader, () => leader.kill());
  for (const node of nodes) await takeDown('restart of a node', node, () => node.shutDown());
  await traffic.finish(ledger.sentCount + 100, nodes[0]!);

  console.log(reportOf(ledger, landings));
  expect(audit(ledger)).toEqual([]);
  expect(landings.filter(({ inFlight, recovery }) => inFlight === 0 || recovery > 5000)).toEqual([]);
}, 1_200_000);
