import { copyFile, cp, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, describe, expect, it } from 'vitest';
import { freePort } from '../../../../tools/broker/ports.js';
import { temporaryFolder } from '../../../../tools/cleanup-on-exit.js';
import { eventually } from '../../../support/index.js';
import { launch, scratchFolder } from '../../../support/processes.js';
import { testVhost } from '../../../support/test-vhost.js';
import { commands, createProject, files, run, shownOutput } from './tutorial-project.js';

const parent = await temporaryFolder('tutorial');
afterAll(() => parent.remove());
let created: Promise<string> | undefined;
const project = () => (created ??= createProject(parent.path));

/** Builds the project, and copies to a new folder only what the page says to deploy. */
async function deploy(build: string) {
  const [source, server] = [await project(), await scratchFolder()];
  await run(commands(build)[0]!, source);
  await cp(join(source, 'dist'), join(server, 'dist'), { recursive: true });
  if (!build.includes('--bundle-dependencies')) {
    await copyFile(join(source, 'package.json'), join(server, 'package.json'));
    await symlink(join(source, 'node_modules'), join(server, 'node_modules'));
  }
  return server;
}

/** Starts the deployed service on an empty vhost. Its settings reach it only through the page's `.env`. */
async function startService(server: string) {
  const { url, broker } = await testVhost();
  const [port, paymentsPort] = [await freePort(), await freePort()];
  const settings = {
    RABBITMQ_URL: url,
    PAYMENTS_URL: `http://127.0.0.1:${paymentsPort}`,
    LOCK_TIME: '200ms',
    HOST: '127.0.0.1',
    PORT: String(port),
  };
  const dotEnv = files.get('.env')!.replace(/^(\w+)=.*$/gm, (_, name) => `${name}=${settings[name]}`);
  await writeFile(join(server, '.env'), dotEnv);
  const unset = Object.fromEntries(Object.keys(settings).map((name) => [name, undefined]));
  const service = launch(commands('node dist/')[0]!.split(' '), server, unset);
  const origin = `http://127.0.0.1:${port}`;
  await service.prints(/successfully started/);
  // Nest logs that line before it listens.
  await eventually(() => fetch(origin));

  return {
    service,
    broker,
    /** Sends the request of the page's `curl` command for this coupon, and gives the status code. */
    order: async (couponId: string) => {
      const curl = /^curl [\d.:]+(\S+) -H '(.*?): (.*?)' -d '(.*)'$/;
      const [, path, header, value, body] = curl.exec(commands(`"couponId":"${couponId}"`)[0]!)!;
      return (await fetch(origin + path, { method: 'POST', headers: { [header!]: value! }, body })).status;
    },
    statusOf: async (couponId: string) => {
      const response = await fetch(`${origin}/coupons/${couponId}`);
      return ((await response.json()) as { status: string }).status;
    },
    startPayments: async () =>
      launch(['node', 'fake-payments.js', String(paymentsPort)], await project()).prints(/Listening/),
    warren: async (command: string) => {
      const [line] = commands(`warren ${command}`);
      await writeFile(join(await project(), '.env'), dotEnv);
      return run(line!, await project(), line!.includes('--env-file') ? unset : { RABBITMQ_URL: url });
    },
  };
}

/** Removes the message id, the age and the port from the output of `warren dlq list`. */
const withoutVariableParts = (output: string) => output.trim().replace(/^[\da-f-]{36}|\S+ ago|:\d+$/gm, '');

describe('the tutorial', { timeout: 300_000 }, () => {
  it('has a configuration without warnings, and a test that passes', async () => {
    await run(`${commands('warren check')[0]} --strict`, await project(), { RABBITMQ_URL: undefined });

    expect(await run(commands('npm test')[0]!, await project())).toMatch(/Tests +2 passed \(2\)/);
  });

  it('parks the message while the payment service is down, and releases the coupon after a replay', async () => {
    const { broker, order, statusOf, startPayments, warren } = await startService(
      await deploy('npm run build'),
    );

    expect(await order('SAVE10')).toBe(201);
    await expect.poll(() => broker.count('coupon.release.dlq')).toBe(1);
    expect(await statusOf('SAVE10')).toBe('locked');
    expect(await order('SAVE10')).toBe(409);
    expect(withoutVariableParts(await warren('dlq list'))).toBe(
      withoutVariableParts(shownOutput('exhausted')),
    );
    expect(await warren('dlq groups')).toMatch(/1 message, exhausted.*ECONNREFUSED \*\n/s);

    await startPayments();
    await warren('dlq replay');

    await expect.poll(() => statusOf('SAVE10')).toBe('available');
    expect(await broker.count('coupon.release.dlq')).toBe(0);
    expect(await warren('doctor')).toContain('No findings');
  });

  it.each(['--builder swc', '--builder rspack --bundle-dependencies'])(
    'releases the unpaid coupon and keeps the paid one, when built with %s',
    async (build) => {
      const { service, order, statusOf, startPayments } = await startService(await deploy(build));
      await startPayments();

      expect([await order('SAVE10'), await order('SAVE20'), await order('SAVE30')]).toEqual([201, 201, 400]);

      await expect.poll(() => statusOf('SAVE10')).toBe('available');
      await expect.poll(() => statusOf('SAVE20')).toBe('used');
      service.signal('SIGTERM');
      expect((await service.ended).output).toContain(shownOutput('Consuming'));
    },
  );
});
