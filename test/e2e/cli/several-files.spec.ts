import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { RabbitClient, RabbitModule } from 'nestjs-warren';
import { describe, expect, it } from 'vitest';
import { workspace } from '../../support/cli-workspace.js';
import { bootApp } from '../../support/index.js';
import { testVhost } from '../../support/test-vhost.js';

describe('several files', () => {
  it("applies a feature with the root's defaults and exchanges, so that the app accepts its queue", async () => {
    const { url, broker } = await testVhost();
    const { warren, write, folder } = await workspace({
      defaults: { type: 'quorum' },
      exchanges: { shop: {} },
    });
    await write('production.yaml', { defaults: { maxLength: 10 } });
    await write('orders.yaml', {
      queues: { orders: { bindings: [{ exchange: 'shop', routingKey: 'placed' }] } },
    });
    await write('.env', `WARREN_URL=${url}\r\n`);
    const files = ['-f', 'rabbit.yaml', '-f', 'production.yaml', '--feature', 'orders.yaml'];

    expect((await warren('check', ...files)).stdout).toBe('ok rabbit.yaml, production.yaml, orders.yaml\n');
    const { code, json } = await warren('apply', ...files, '--env-file', '.env', '--json');

    expect(code).toBe(0);
    expect(json().created).toContainEqual({ kind: 'queue', name: 'orders' });
    const file = ['rabbit.yaml', 'production.yaml'].map((name) => join(folder, name));
    const { app } = await bootApp({
      imports: [
        RabbitModule.forRoot({ file, config: { connection: { url } } }),
        RabbitModule.forFeature({ file: join(folder, 'orders.yaml') }),
      ],
    });
    await app.get(RabbitClient).publish('shop', 'placed', 1);
    await expect.poll(() => broker.count('orders')).toBe(1);
  });

  it('reports a missing feature file with exit code 2', async () => {
    const { warren } = await workspace('queues:');
    expect(await warren('check', '--feature', 'orders.yaml')).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('orders.yaml does not exist'),
    });
  });

  it("lets dlq --url use the file in Nest's source root, and continue if that cannot be loaded", async () => {
    const { url, broker } = await testVhost();
    const channel = await broker.channel();
    for (const name of ['orders', 'orders.dlq', 'failed']) await channel.assertQueue(name);
    const { startWarren, write, folder } = await workspace();
    await mkdir(join(folder, 'src'));
    await write('nest-cli.json', '{}');
    await write('src/rabbit.yaml', { queues: { orders: { parkIn: '${PARK_IN}' } } });
    const list = (env = {}) => startWarren(['dlq', 'list', 'orders', '--url', url], env).ended;

    expect(await list({ PARK_IN: 'failed' })).toMatchObject({
      code: 0,
      stdout: expect.stringContaining('"failed"'),
    });
    expect(await list()).toMatchObject({
      code: 0,
      stdout: expect.stringContaining('"orders.dlq"'),
      stderr: expect.stringMatching(/Continuing without a file.*PARK_IN is not set/s),
    });
  });
});

describe('--env-file', () => {
  it('prefers a later file to an earlier one, and the environment to both', async () => {
    const { startWarren, write } = await workspace({ queues: { q: { name: '${A}-${B}-${C}' } } });
    await write('.env', '\uFEFFA=first\nB=first\nC=first\n');
    await write('.env.local', 'B=second\nC=second\n');

    const { stdout } = await startWarren(['graph', '--env-file', '.env', '--env-file', '.env.local'], {
      C: 'shell',
    }).ended;

    expect(stdout).toContain('first-second-shell');
  });

  it.each(['\uFEFFA=1', 'A=1'])('refuses %j in UTF-16', async (text) => {
    const { warren, write } = await workspace('queues:');
    await write('.env', Buffer.from(text, 'utf16le'));
    expect(await warren('check', '--env-file', '.env')).toMatchObject({
      code: 2,
      stderr: expect.stringMatching(/\.env .*save it as UTF-8/),
    });
  });
});
