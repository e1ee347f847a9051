import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { QueueConfig, RabbitConfig } from 'nestjs-warren';
import { RabbitConsumers } from 'nestjs-warren';
import { describe, expect, it } from 'vitest';
import { bundled } from '../../support/bundle.js';
import { startProxy } from '../../support/index.js';
import { launch, repositoryRoot } from '../../support/processes.js';
import { managed, testVhost, type TestVhost, upTo } from '../../support/test-vhost.js';
import { bind, declareExchange, deleteExchange, deleteQueue, own, publish, unbind } from './method-frames.js';

/** With `LIVE_KILLS=all`, the command is killed at each step of each change, and not only at three steps of one. */
const killsAll = process.env.LIVE_KILLS === 'all';
const MESSAGES_A_SECOND = Number(process.env.LIVE_RATE ?? 60);

const live = ['migrate', 'orders', '--live', '--yes', ...managed];
const patiently = { timeout: 90_000, interval: 200 };

const file = (orders: QueueConfig): RabbitConfig => ({
  control: true,
  onMismatch: 'warn',
  exchanges: { shop: {} },
  queues: { orders: { bindings: [{ exchange: 'shop', routingKey: 'order.*' }], ...orders } },
});

const ORIGINAL: QueueConfig = { singleActiveConsumer: true };
const CHANGES: [string, QueueConfig][] = [
  ['classic to quorum', { ...ORIGINAL, type: 'quorum' }],
  ['a new maxLength', { ...ORIGINAL, type: 'quorum', maxLength: 100_000 }],
  ['plain to 8 partitions', { type: 'quorum', maxLength: 100_000, partitions: 8 }],
  ['8 to 16 partitions', { type: 'quorum', maxLength: 100_000, partitions: 16 }],
];

/** The first frame of each step. Each run is killed later than the one before, and so must get past where that died. */
const stepsOf = (wasPartitioned: boolean) => ({
  'marks the migration as begun': declareExchange(own('unfinished')),
  'binds the holding queue': bind(own('held'), wasPartitioned ? 'orders.warren-partitions' : 'shop'),
  ...(!wasPartitioned && { 'unbinds the old queue': unbind('orders', 'shop') }),
  'deletes the old queue': wasPartitioned
    ? deleteExchange('orders.warren-partitions.current')
    : deleteQueue('orders'),
  'begins to move messages back': declareExchange(own('back')),
  'moves messages back': publish(own('back')),
  'unbinds the holding queue': unbind(own('held'), 'shop'),
  'deletes the holding queue': deleteQueue(own('held')),
  'marks the migration as finished': deleteExchange(own('unfinished')),
});
const SOME_STEPS = ['unbinds the old queue', 'deletes the old queue', 'unbinds the holding queue'];

/** Starts three processes: two with the original file, and one with the last. None is stopped. */
async function startInstances(here: TestVhost) {
  const log = join(here.folder, 'orders.log');
  const program = bundled(join(import.meta.dirname, 'live-instance.ts'));
  const start = async (name: string, orders: QueueConfig) => {
    const env = { CONFIG: JSON.stringify({ ...file(orders), connection: { url: here.url } }) };
    const instance = launch(
      [process.execPath, program, name, log, String(3000 / MESSAGES_A_SECOND)],
      repositoryRoot,
      env,
    );
    await instance.prints(/ready/);
    return instance;
  };
  const instances = [await start('a', ORIGINAL)];
  instances.push(...(await Promise.all([start('b', ORIGINAL), start('c', CHANGES.at(-1)![1])])));

  const read = (event: string) =>
    [...readFileSync(log, 'utf8').matchAll(new RegExp(`^${event} (\\d+) (.*)\n`, 'gm'))].map(
      ([, at, text]) => ({
        at: Number(at),
        text: text!,
      }),
    );
  const texts = (event: string) => read(event).map(({ text }) => text);
  const notHandled = (orders: string[]) => {
    const handled = new Set(texts('handled'));
    return orders.filter((order) => !handled.has(order));
  };

  /** Waits until what is confirmed from now on gets handled, and all that came before. */
  async function catchUp() {
    const count = texts('confirmed').length + 10;
    await expect.poll(() => texts('confirmed').length, patiently).toBeGreaterThan(count);
    const confirmed = texts('confirmed');
    await expect.poll(() => notHandled(confirmed).length, patiently).toBe(0);
  }

  function longestPauseSince(from: number) {
    const times = [from, ...read('handled').flatMap(({ at }) => (at > from ? at : []))];
    return times.reduce((longest, at, index) => Math.max(longest, at - (times[index - 1] ?? at)), 0);
  }

  async function audit() {
    for (const instance of instances) instance.signalAlone('SIGUSR2');
    for (const instance of instances) await instance.prints(/published all/);
    expect(texts('failed')).toEqual([]);
    await expect.poll(() => notHandled(texts('confirmed')), patiently).toEqual([]);
    const last = new Map<string, number>();
    const overtaken = [...new Set(texts('handled'))].filter((order) => {
      const [key, number] = order.split(':');
      const before = last.get(key!) ?? -1;
      last.set(key!, Math.max(before, Number(number)));
      return Number(number) < before;
    });
    expect(overtaken).toEqual([]);
    return {
      confirmed: texts('confirmed').length,
      duplicates: texts('handled').length - texts('confirmed').length,
    };
  }

  return { catchUp, longestPauseSince, audit };
}

async function expectMigrated(here: TestVhost, partitions: number) {
  const parts = upTo(partitions).map((index) => `orders.warren-partition.${index}-of-${partitions}`);
  const queues = (await here.names('queues')).filter((name) => name.startsWith('orders'));
  expect(queues).toEqual(['orders', 'orders.dlq', ...parts].toSorted());
  expect((await here.names('exchanges')).filter((name) => name.includes('migrate'))).toEqual([]);
  const { code, stdout } = await here.warren('diff', ...managed);
  expect(code, stdout).toBe(0);
}

describe('warren migrate --live, with three instances under load,', { timeout: 900_000 }, () => {
  it('makes four changes, fails no publish, and handles each message once and in order', async () => {
    const here = await testVhost();
    const instances = await startInstances(here);
    for (const [change, orders] of CHANGES) {
      await here.configure(file(orders));
      const startedAt = Date.now();
      expect(await here.warren(...live)).toMatchObject({
        code: 0,
        stdout: expect.stringContaining('migrated'),
      });
      await instances.catchUp();
      console.log(`${change}: handling paused for at most ${instances.longestPauseSince(startedAt)} ms`);
    }

    const { stdout } = await here.warren('status');
    expect(stdout).toContain('3 of 3 instances answered.');
    expect(stdout.match(/queue "orders": running, active on \d+ of 16 partitions/g)).toHaveLength(3);
    expect(stdout.match(/partitions is 16 on the broker, and not set/g)).toHaveLength(2);
    const result = await instances.audit();
    console.log(result);
    expect(result.duplicates).toBe(0);
    await expectMigrated(here, 16);
  });

  it('leaves the apps to go on when it is killed, and finishes when it is run again', async () => {
    const here = await testVhost();
    const instances = await startInstances(here);
    const changes = killsAll ? CHANGES : CHANGES.slice(2, 3);
    for (const [change, orders] of changes) {
      await here.configure(file(orders));
      for (const [step, frame] of Object.entries(stepsOf(orders.partitions === 16))) {
        if (!killsAll && !SOME_STEPS.includes(step)) continue;
        const proxy = await startProxy(here.url);
        const run = here.startWarren([...live, '--url', proxy.url]);
        proxy.when('toBroker', frame, () => run.child.kill('SIGKILL'));
        expect(await run.ended, `${change}: it ${step}`).toMatchObject({ code: null });
        await instances.catchUp();
      }
      expect(await here.warren(...live)).toMatchObject({ code: 0 });
    }
    console.log(await instances.audit());
    await expectMigrated(here, changes.at(-1)![1].partitions!);
  });
});

describe('warren', () => {
  it('migrates to partitions, to more and back with the apps stopped, and keeps the order of each key', async () => {
    const plain = (orders: QueueConfig) => ({ ...file(orders), control: false, onMismatch: 'fail' as const });
    const here = await testVhost(plain({}));
    const first = await here.startApp();
    await (await here.broker.channel()).bindQueue('orders', 'shop', 'unlisted');
    await Promise.all(upTo(200).map((n) => first.rabbit.send('orders', n, { partitionKey: n % 20 })));
    await first.app.close();
    expect(await here.warren(...live)).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('needs control'),
    });

    for (const partitions of [2, 4]) {
      await here.configure(plain({ type: 'quorum', partitions }));
      expect(await here.warren('migrate', 'orders', '--yes', ...managed)).toMatchObject({ code: 0 });
    }
    const counts = await Promise.all(
      upTo(4).map((n) => here.broker.count(`orders.warren-partition.${n}-of-4`)),
    );
    expect(counts).not.toContain(0);
    await here.configure(plain({ type: 'quorum' }));
    expect(await here.warren('migrate', 'orders', '--yes', ...managed)).toMatchObject({ code: 0 });
    expect(await here.names('queues')).toEqual(['orders', 'orders.dlq']);
    expect(await here.names('exchanges')).toEqual(['shop']);

    await here.broker.publish('shop', 'unlisted', 200);
    await expect.poll(() => here.broker.count('orders')).toBe(201);
    const byKey = (numbers: number[]) => numbers.toSorted((a, b) => (a % 20) - (b % 20));
    expect(byKey(await here.drain('orders'))).toEqual(byKey(upTo(201)));
  });

  it('pauses and resumes a queue, and exits with 1 if no instance did', async () => {
    const here = await testVhost(file({}));
    expect(await here.warren('status')).toMatchObject({
      code: 1,
      stdout: expect.stringContaining('No instance'),
    });
    const { app } = await here.startApp();
    await app.get(RabbitConsumers).subscribe('orders', () => {});

    const paused = await here.warren('pause', 'orders');
    expect(paused).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(/^paused .*\n1 of 1 instance answered/),
    });
    const status = await here.warren('status', '--json');
    expect(status.json()).toMatchObject({ expected: 1, instances: [{ consumers: [{ state: 'paused' }] }] });
    expect(await here.warren('resume', 'order')).toMatchObject({
      code: 1,
      stdout: expect.stringContaining('None of'),
    });
    expect(await here.warren('resume', 'orders')).toMatchObject({ code: 0 });
  });
});
