import { setTimeout as sleep } from 'node:timers/promises';
import { connect } from 'amqplib';
import type { RabbitConfig } from 'nestjs-warren';
import { afterAll, beforeAll, expect, it, onTestFinished } from 'vitest';
import { metadataLeader, startCluster, type Cluster } from '../../../tools/broker/cluster.js';
import type { Broker } from '../../../tools/broker/launcher.js';
import { eventually, unique } from '../../support/index.js';
import { audit } from '../chaos/audit.js';
import { FREEZE } from '../chaos/faults.js';
import { IDLE_TIMEOUT } from '../chaos/late-messages.js';
import { SLOW } from '../chaos/messages.js';
import { QUEUES } from '../chaos/protocol.js';
import { reportOf } from '../chaos/report.js';
import type { FaultResult } from '../chaos/run.js';
import { Traffic } from '../chaos/traffic.js';
import { NODE_KILLED, runPartitionedLoad } from '../consuming/partition-run.js';
import { startSteadyApp } from './cluster-app.js';
import { deadLettersRetryAfter } from '../../support/own-broker.js';
import { failureOf, numbers, outcomeOf, watchApp } from '../../support/watch-app.js';

/** How many milliseconds a very slow handler takes. It is still running even if the test process stalls briefly. */
const LONG = 1000;
const DELAYED = { kind: 'delayed', queue: 'first', delay: 4000 } as const;

let cluster: Cluster;
beforeAll(
  async () => void (cluster = await startCluster(3, { erlangFlags: deadLettersRetryAfter(2000) })),
  600_000,
);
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

/** Waits until a plain amqplib client on this node can bind and consume each of the app's queues. */
function serves({ url }: Broker) {
  return eventually(async () => {
    const connection = (await connect(url, { noDelay: true })).on('error', () => {});
    try {
      const channel = (await connection.createChannel()).on('error', () => {});
      for (const key of [...QUEUES, 'requests']) {
        await channel.bindQueue(unique(key), unique('orders'), `probe.${Date.now()}`);
        // Any message that this consumer receives is requeued when the connection closes.
        await channel.prefetch(1);
        await channel.cancel((await channel.consume(unique(key), () => {})).consumerTag);
      }
    } finally {
      await connection.close();
    }
  }, IDLE_TIMEOUT);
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
  const processes = () => traffic.apps.map(({ process }) => process);
  const faultResults: FaultResult[] = [];
  const isSlow = (id: number) => ledger.record(id).work === LONG;

  async function takeDown(fault: string, victim: Broker, end: () => Promise<void>) {
    await traffic.reach(ledger.sentCount + 100);
    traffic.burst(10, { work: SLOW });
    traffic.burst(10, DELAYED);
    traffic.burst(10, { kind: 'failing always', queue: 'second', delay: 0 });
    await traffic.next('a retry', (entry) => entry.type === 'failed' && entry.attempt === 2);
    traffic.burst(10, { work: LONG });
    await traffic.next('a slow handler', (entry) => entry.type === 'arrived' && isSlow(entry.id));
    await traffic.next('a delay and a retry in the ladder', () => ledger.hasDelayAndRetryAt(Date.now()));

    traffic.limit = ledger.sentCount + 200;
    const at = Date.now();
    const inFlight = ledger.countInFlight(processes());
    await end();
    await Promise.all(nodes.filter((node) => node !== victim).map(serves));
    faultResults.push({ fault, at, recovery: await traffic.recovery(), inFlight: inFlight() });

    // Limits the messages that are sent while the node boots, however long that takes.
    traffic.limit = ledger.sentCount + 200;
    await victim.restart();
    await serves(victim);
  }

  await traffic.start();
  // A quorum queue can be permanently broken if its node dies while creating it, so the wait queues are created
  // first.
  traffic.burst(1, DELAYED);
  await traffic.reach(200);
  await traffic.next('its confirm', () => ledger.record(0).outcome !== undefined);
  const leader = await leaderOf('first');
  await takeDown('kill -9 of the leader', leader, () => leader.kill());
  for (const node of nodes) await takeDown('restart of a node', node, () => node.shutDown());
  await traffic.reach(ledger.sentCount + 100);
  const held = await traffic.finish(nodes[0]!);

  console.log(reportOf(ledger, faultResults, held));
  expect(audit(ledger, held)).toEqual([]);
  expect(faultResults.filter(({ inFlight, recovery }) => inFlight === 0 || recovery > 5000)).toEqual([]);
}, 1_200_000);

it('serves its other queues while the node of its classic queues is down, and those once it is back', async () => {
  const [first, second, home] = cluster.nodes as [Broker, Broker, Broker];
  const classic = numbers(3).map((index) => `classic-${index}`);
  const others = { quorum: { type: 'quorum' }, stream: { type: 'stream' } } as const;
  const config: RabbitConfig = {
    connection: { urls: [home.url, first.url, second.url], connectTimeout: '2m' },
    // This is shorter than the minute for which the broker blocks an operation on a queue whose node is down.
    publish: { timeout: '45s' },
    queues: { ...Object.fromEntries(classic.map((key) => [key, {}])), own: { perInstance: true }, ...others },
  };
  const { rabbit, consumers, health, becomes, eventsOf } = await watchApp(config);
  const handled = new Set<string>();
  for (const key of Object.keys(config.queues!))
    await consumers.subscribe<string>(key, (text) => handled.add(text));
  const arrives = async (key: string, delay = 0) => {
    // The broker refuses the publish while the queue has no leader.
    await eventually(() => rabbit.send(key, `${key} ${delay}`, { delay }));
    await eventually(() => expect(handled).toContain(`${key} ${delay}`), 45_000);
  };

  await home.kill();
  await becomes('down');

  await Promise.all([...Object.keys(others).map((key) => arrives(key)), arrives('quorum', 7)]);
  // The event reports the first failure. That is either a classic queue that does not answer, or the dead node's
  // exclusive queue, which is still locked.
  expect(eventsOf('topology.failed')[0]).toMatchObject({
    reason: expect.stringMatching(/classic-0.*its node is down|\.own\..*RESOURCE_LOCKED/),
  });
  expect(health()).toMatchObject({ status: 'down', message: expect.stringContaining('"classic-0"') });
  // RabbitMQ 3.10 does not route to a queue whose node is down.
  expect(await outcomeOf(rabbit.send('classic-0', 'refused'))).toBeOneOf(['REFUSED', 'UNROUTABLE']);
  const newcomer = watchApp({ ...config, connection: { url: first.url, connectTimeout: '6s' } });
  expect(await failureOf(newcomer)).toMatchObject({
    code: 'CONNECTION_FAILED',
    message: expect.stringMatching(/classic-0.*its node is down/),
  });

  await home.restart();
  await becomes('up');
  await Promise.all([...classic, 'own'].map((key) => arrives(key)));
}, 600_000);

it('serves its other queues while a quorum queue has no majority, and that one once it is back', async () => {
  const [first, second, home] = cluster.nodes as [Broker, Broker, Broker];
  const { rabbit, consumers, collect, health, becomes, eventsOf } = await watchApp({
    connection: { urls: [home.url, first.url, second.url], connectTimeout: '2m' },
    defaults: { type: 'quorum' },
    queues: { alone: { arguments: { 'x-quorum-initial-group-size': 1 } }, replicated: {} },
  });
  const [alone, replicated] = [await collect('alone'), await collect('replicated')];
  const failedTries = () =>
    [first, second].flatMap((node) => node.output().match(/error on amqp connection/gi) ?? []).length;
  const lostConnections = () =>
    eventsOf('connection.down').filter((event) => 'role' in event && event.role === 'consumer').length;
  const before = failedTries();

  await home.kill();

  await eventually(() => expect(failedTries()).toBeGreaterThan(before + 5), 90_000);
  expect(health()).toMatchObject({
    status: 'down',
    message: expect.stringMatching(/"alone".*a majority of its nodes/),
  });
  await eventually(() => rabbit.send('replicated', 1));
  await expect.poll(() => replicated).toContain(1);
  // The connection is lost when the node dies, on the first consume, and possibly during the other queue's election.
  expect(lostConnections()).toBeLessThanOrEqual(3);

  // A consumer that starts now waits for the queue, as it does at start-up.
  await consumers.pause('alone');
  await Promise.all([consumers.resume('alone'), home.restart()]);
  await becomes('up');
  await eventually(() => rabbit.send('alone', 2));
  await expect.poll(() => alone).toContain(2);
}, 600_000);

// This test runs last, because a cluster that uses Mnesia stays partitioned afterwards.
it('goes on sending, delaying and retrying while the metadata leader is frozen for 75 s, and loses nothing', async () => {
  const frozen = await metadataLeader(cluster.nodes);
  const others = cluster.nodes.filter((node) => node !== frozen);
  // The leaders of an app's queues, its wait queues included, start on the node that it connects to.
  const connected = await startSteadyApp('connected', [frozen, ...others]);
  const elsewhere = await startSteadyApp('elsewhere', others);
  const apps = [elsewhere, connected];
  // The app redeclares the delay ladder every 30 s. This wait makes that happen just after the freeze, before the
  // nodes have elected a new leader, which is the worst case.
  await sleep(29_000);
  for (const app of apps) await eventually(() => expect(app.kindsNotHandledSince(0)).toEqual([]), 120_000);

  const connects = connected.eventsOf('connection.up').length;
  onTestFinished(() => frozen.unfreeze());
  frozen.freeze();
  const frozenAt = Date.now();
  await sleep(FREEZE);

  expect.soft(elsewhere.kindsNotHandledSince(frozenAt + FREEZE / 2)).toEqual([]);
  // The app on the frozen node must reconnect to another node. Its queues lost their leader, and may be unavailable
  // until the cluster considers that node down.
  const reconnects = connected.eventsOf('connection.up').slice(connects);
  for (const role of ['publisher', 'consumer'])
    expect.soft(reconnects).toContainEqual(expect.objectContaining({ role }));
  frozen.unfreeze();
  const unfrozenAt = Date.now();

  for (const app of apps) {
    await eventually(() => expect(app.kindsNotHandledSince(unfrozenAt)).toEqual([]), IDLE_TIMEOUT);
  }
  await Promise.all(apps.map((app) => app.stopSending()));
  expect.soft(elsewhere.failures()).toEqual({});
  // Calls reach their deadline while the app's node, or its queue's leader, is silent.
  expect(['NOT_SENT', 'UNCONFIRMED', 'REFUSED']).toEqual(
    expect.arrayContaining(Object.values(connected.failures()).flatMap(Object.keys)),
  );
  for (const app of apps) {
    await eventually(() => expect(app.missing()).toEqual([]), IDLE_TIMEOUT);
    expect(app.early()).toEqual([]);
    await app.becomes('up');
  }
}, 1_200_000);

const PARTITIONED_MESSAGES = Number(process.env.PARTITIONED_MESSAGES ?? 4000);

it(
  "keeps each key's order in a partitioned queue while instances come and go and a node is killed",
  { timeout: 600_000 + PARTITIONED_MESSAGES * 10 },
  async () => {
    const { audit: result, keys, parked } = await runPartitionedLoad(cluster.nodes, PARTITIONED_MESSAGES);
    const { handled, failed, byInstance, repeats, overlaps, skippedAhead } = result;
    if (process.env.PARTITIONED_MESSAGES)
      console.log({ keys, handled, failed, byInstance, repeats, overlaps });

    expect({ handled, skippedAhead, parked }).toEqual({
      handled: PARTITIONED_MESSAGES,
      skippedAhead: [],
      parked: [],
    });
    expect(failed).toBeGreaterThanOrEqual(Math.floor(PARTITIONED_MESSAGES / 20));
    expect(Object.keys(byInstance).length).toBeGreaterThanOrEqual(4);
    // An instance that loses its node cannot stop the handlers that it has started.
    expect(Object.keys(overlaps).filter((step) => step !== NODE_KILLED)).toEqual([]);
  },
);
