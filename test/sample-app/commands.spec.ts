import { readdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { RabbitConsumers, RabbitModule } from 'nestjs-warren';
import { afterAll, beforeAll, expect, it, vi } from 'vitest';
import { parseDocument } from 'yaml';
import { shopOptions } from '../../tools/demo/shop-options.js';
import { temporaryFolder, type TemporaryFolder } from '../../tools/tether.js';
import { bootApp, brokerUrl, observe, testPrefix, unique } from '../support/index.js';
import {
  copyWorkTree,
  launch,
  lendPackages,
  scratchFolder,
  succeed,
  survivorsOf,
} from '../support/processes.js';

vi.setConfig({ testTimeout: 240_000 });

let clone: TemporaryFolder;
beforeAll(async () => {
  clone = await temporaryFolder('clone');
  await copyWorkTree(clone.path);
  await lendPackages(clone.path);
});
afterAll(() => clone.remove());

it('npm run demo tells its four scenes, leaves nothing on the broker, and fails on a wrong outcome', async () => {
  const output = await succeed(['npm', 'run', 'demo'], clone.path, { RABBITMQ_URL: brokerUrl });

  expect(output).toMatch(
    /SAVE10: left alone.*SAVE10: used.*SAVE20: released.*SAVE20: available.*SAVE30: failed.*SAVE30: released.*holds "\{ not JSON".*Every outcome was right/s,
  );
  const [, parkingQueue] = /(\S+\.dlq) holds/.exec(output)!;
  expect(await (await observe()).queueExists(parkingQueue!)).toBe(false);

  // Breaks the built shop, so that it releases a paid coupon, and runs the demo without a new build.
  const sampleApp = join(clone.path, 'sample-app');
  const store = join(sampleApp, 'dist/shop.store.js');
  await writeFile(store, (await readFile(store, 'utf8')).replaceAll("AND state = 'unpaid'", ''));
  const env = { RABBITMQ_URL: brokerUrl, TSX_TSCONFIG_PATH: 'tsconfig.build.json' };
  expect(await launch(['node', '--import', 'tsx', '../tools/demo/main.ts'], sampleApp, env).ended).toEqual({
    code: 1,
    output: expect.stringMatching(/Wrong outcome: .* SAVE10: released/),
  });
});

it('npm run demo leaves no process and no folder after Ctrl-C', async () => {
  const TMPDIR = await scratchFolder();
  const demo = launch(['npm', 'run', 'demo'], clone.path, { TMPDIR });
  await demo.prints(/SAVE10: locked/);
  const family = demo.family();
  expect(family.some(({ command }) => command.includes('beam'))).toBe(!process.env.RABBITMQ_URL);

  demo.signal('SIGINT');

  const { code, output } = await demo.ended;
  expect(code).not.toBe(0);
  expect(output).not.toMatch(/Every outcome|Error/);
  await expect.poll(() => survivorsOf(family)).toEqual([]);
  expect((await readdir(TMPDIR)).filter((name) => name.startsWith('warren-'))).toEqual([]);
});

it('npm start serves the sample app until it is stopped', async () => {
  await giveTheCloneOwnNames();
  const app = launch(['npm', 'start'], clone.path, {
    RABBITMQ_URL: brokerUrl,
    DATABASE_URL: '',
    PORT: '0',
    COUPON_TTL: '100ms',
  });
  const [, url] = await app.prints(/Listening on (\S+)/);
  const family = app.family();

  const response = await fetch(`${url}/orders`, {
    method: 'POST',
    body: new URLSearchParams({ couponId: 'SAVE20' }),
  });
  expect(response.status).toBe(201);
  await app.prints(/Released SAVE20/);
  app.signal('SIGTERM');

  await app.ended;
  await expect.poll(() => survivorsOf(family)).toEqual([]);
  expect(await (await observe()).count(unique('coupon.release.queue'))).toBe(0);
});

async function giveTheCloneOwnNames() {
  const options = shopOptions(brokerUrl, testPrefix(), 100);
  // Declared from this process first, so that they are deleted when the test ends.
  const { app, close } = await bootApp({ imports: [RabbitModule.forRoot(options)] });
  for (const queue of ['coupon.release.queue', 'coupon.check.queue'])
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
