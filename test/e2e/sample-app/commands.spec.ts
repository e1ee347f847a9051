import { readdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { RabbitConsumers, RabbitModule } from 'nestjs-warren';
import { afterAll, beforeAll, expect, it, vi } from 'vitest';
import { parseDocument } from 'yaml';
import { shopOptions } from '../../../tools/demo/shop-options.js';
import { temporaryFolder, type TemporaryFolder } from '../../../tools/cleanup-on-exit.js';
import { bootApp, brokerUrl, observe, testPrefix, unique } from '../../support/index.js';
import {
  copyWorkTree,
  launch,
  linkNodeModules,
  scratchFolder,
  succeed,
  stillRunning,
} from '../../support/processes.js';
import { callConsole } from '../console/console-app.js';

vi.setConfig({ testTimeout: 240_000 });

let clone: TemporaryFolder;
beforeAll(async () => {
  clone = await temporaryFolder('clone');
  await copyWorkTree(clone.path);
  await linkNodeModules(clone.path);
});
afterAll(() => clone.remove());

const WITHOUT_RABBITMQ = {
  RABBITMQ_URL: undefined,
  RABBITMQ_VERSION: undefined,
  NODE_OPTIONS: `--import ${new URL('no-rabbitmq.js', import.meta.url).href}`,
};
const SCENARIOS =
  /PostgreSQL: 1.*PostgreSQL: 0.*SAVE10: used.*SAVE20: released.*SAVE20: available.*SAVE30: failed.*SAVE30: released.*delay queue.*SAVE20: left alone.*SAVE30: released.*holds "\{ not JSON".*sold-out.*expired.*refunded.*payment comes before.*: paid.*Every outcome was right/s;

it('npm run demo runs its scenarios, and leaves nothing on the broker', async () => {
  const output = await succeed(['npm', 'run', 'demo'], clone.path, { RABBITMQ_URL: brokerUrl });

  expect(output).toMatch(/is up at \S+ on RabbitMQ/);
  expect(output).toMatch(SCENARIOS);
  const [, queue] = /parking queue of (\S+) holds/.exec(output)!;
  const broker = await observe();
  expect([await broker.queueExists(queue!), await broker.queueExists(`${queue}.dlq`)]).toEqual([
    false,
    false,
  ]);
});

it('npm run demo runs on MemoryBroker when no RabbitMQ is available, and says so', async () => {
  const output = await succeed(['npm', 'run', 'demo'], clone.path, WITHOUT_RABBITMQ);

  expect(output).toMatch(
    /No RabbitMQ was found.*docker run.*runs on MemoryBroker.*is up at \S+ on MemoryBroker/s,
  );
  expect(output).toMatch(SCENARIOS);
});

it('npm run demo leaves no process and no folder after Ctrl-C', async () => {
  const TMPDIR = await scratchFolder();
  const demo = launch(['npm', 'run', 'demo'], clone.path, { TMPDIR });
  await demo.prints(/SAVE10: locked/);
  const processTree = demo.processTree();
  expect(processTree.some(({ command }) => command.includes('beam'))).toBe(!process.env.RABBITMQ_URL);

  demo.signal('SIGINT');

  const { code, output } = await demo.ended;
  expect(code).not.toBe(0);
  expect(output).not.toMatch(/Every outcome|Error/);
  await expect.poll(() => stillRunning(processTree)).toEqual([]);
  expect((await readdir(TMPDIR)).filter((name) => name.startsWith('warren-'))).toEqual([]);
});

it('npm start serves the sample app until it is stopped', async () => {
  await giveTheCloneOwnNames();
  expect(await serveOneOrder({ RABBITMQ_URL: brokerUrl })).not.toContain('MemoryBroker');
  expect(await (await observe()).count(unique('coupon.release.queue'))).toBe(0);
});

it('npm start serves it on MemoryBroker when no RabbitMQ is available, and says so', async () => {
  expect(await serveOneOrder(WITHOUT_RABBITMQ)).toMatch(/No RabbitMQ was found.*runs on MemoryBroker/s);
});

it.each([
  ['demo', { RABBITMQ_VERSION: '4.2.5' }],
  ['flash-sale', {}],
])('npm run %s does not fall back to MemoryBroker with %j, and says what to install', async (script, env) => {
  const { code, output } = await launch(['npm', 'run', script], clone.path, { ...WITHOUT_RABBITMQ, ...env })
    .ended;
  expect(code).toBe(1);
  expect(output).toMatch(/No RabbitMQ.*docker run/s);
  expect(output).not.toContain('MemoryBroker');
});

it('npm run flash-sale stores every order at the rate of the store, and shows the backlog', async () => {
  const output = await succeed(['npm', 'run', 'flash-sale', '900'], clone.path, {
    RABBITMQ_URL: brokerUrl,
    STORE_CAPACITY: '300',
    RATE_LIMIT: '270',
  });

  expect(output).toContain('100%  accepted 900  backlog 0  stored 900');
  expect(output).toMatch(/Orders accepted +900\nOrders stored +900\nOrders parked +0\n/);
  expect(output).toMatch(/Peak memory +\d+ MiB.*Every outcome was right/s);
  const peakRate = Number(/Peak rate at the store +(\d+) a second, with 0 failed/.exec(output)![1]);
  expect(peakRate).toBeGreaterThan(0);
  expect(peakRate).toBeLessThanOrEqual(300);
});

it('npm run flash-sale fails when the rate limit is above what the store can take', async () => {
  const env = { RABBITMQ_URL: brokerUrl, STORE_CAPACITY: '1' };
  const { code, output } = await launch(['npm', 'run', 'flash-sale', '100'], clone.path, env).ended;

  expect(output).toMatch(
    /Wrong outcome: (\d+) accepted orders were not stored; \1 orders were parked; the store was overloaded/,
  );
  expect(code).toBe(1);
});

it('npm run flash-sale refuses an invalid number of orders', async () => {
  expect(await launch(['npm', 'run', 'flash-sale', '1.5'], clone.path, WITHOUT_RABBITMQ).ended).toEqual({
    code: 1,
    output: expect.stringContaining(
      'The number of orders must be a whole number from 1 to 10,000,000, not "1.5"',
    ),
  });
});

// This test runs last, because it breaks the copy of the repository.
it('npm run demo builds a changed sample app again, and fails on a wrong outcome', async () => {
  const store = join(clone.path, 'sample-app/src/shop.store.ts');
  await writeFile(store, (await readFile(store, 'utf8')).replaceAll("AND state = 'unpaid'", ''));

  expect(await launch(['npm', 'run', 'demo'], clone.path, { RABBITMQ_URL: brokerUrl }).ended).toEqual({
    code: 1,
    output: expect.stringMatching(/Wrong outcome: .* SAVE20: released/),
  });
});

/** Runs `npm start` until the coupon of an unpaid order is released, stops it, and returns its output. */
async function serveOneOrder(env: NodeJS.ProcessEnv) {
  const app = launch(['npm', 'start'], clone.path, {
    ...env,
    DATABASE_URL: '',
    PORT: '0',
    COUPON_TTL: '100ms',
  });
  const [, url] = await app.prints(/Listening on (\S+)/);
  const processTree = app.processTree();

  const response = await fetch(`${url}/coupon-orders`, {
    method: 'POST',
    body: new URLSearchParams({ couponId: 'SAVE20' }),
  });
  expect(response.status).toBe(201);
  await app.prints(/Released SAVE20/);
  const [, consoleUrl] = await app.prints(/The console is at ([^\s,]+)/);
  expect(await (await fetch(`${consoleUrl}?asset=script`)).text()).toContain('Nothing needs attention');
  const groups = async () => (await callConsole(consoleUrl!, 'failures')).result.groups;
  await expect.poll(groups, { interval: 500 }).toMatchObject([
    { count: 12, reason: 'exhausted' },
    { count: 2, reason: 'invalid' },
  ]);
  const [{ id: group, queue }] = await groups();
  await callConsole(consoleUrl!, 'replay', { queue, group, count: 12 });
  await app.prints(/(Refunded the late payment[^]*?){12}/);
  app.signal('SIGTERM');

  const { output } = await app.ended;
  await expect.poll(() => stillRunning(processTree)).toEqual([]);
  return output;
}

async function giveTheCloneOwnNames() {
  const options = shopOptions(brokerUrl, testPrefix(), 100);
  // Declared from this process first, so that they are deleted when the test ends.
  const { app, close } = await bootApp({
    imports: [RabbitModule.forRoot({ ...options, config: { ...options.config, control: true } })],
  });
  for (const queue of ['coupon.release.queue', 'coupon.check.queue', 'order.saga.queue', 'refund.queue'])
    await app.get(RabbitConsumers).subscribe(queue, () => {});
  await close();

  const file = join(clone.path, 'sample-app/rabbit.yaml');
  const yaml = parseDocument(await readFile(file, 'utf8'));
  yaml.set('prefix', testPrefix());
  for (const section of ['exchanges', 'queues'] as const) {
    for (const key of Object.keys(options.config![section]!)) yaml.setIn([section, key, 'name'], unique(key));
  }
  await writeFile(file, yaml.toString());
}
