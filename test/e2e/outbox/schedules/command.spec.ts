import { copyFile } from 'node:fs/promises';
import { join } from 'node:path';
import { build } from 'esbuild';
import { expect, it } from 'vitest';
import { freePort } from '../../../../tools/broker/ports.js';
import { workspace } from '../../../support/cli-workspace.js';
import { testPrefix } from '../../../support/index.js';
import { usePostgres } from '../../../support/postgres.js';
import { repositoryRoot } from '../../../support/processes.js';

const { startOutbox, server } = usePostgres();

const FILE = {
  exchanges: { shop: {} },
  queues: { reports: { bindings: [{ exchange: 'shop', routingKey: 'report.*' }] } },
  schedules: {
    nightly: { cron: '30 4 * * *', timeZone: 'Asia/Tokyo', exchange: 'shop', routingKey: 'report.due' },
    typo: { cron: '@weekly', exchange: 'shop', routingKey: 'reprot.due' },
  },
};

it('warren check shows the next three times, and warns of a schedule that reaches no queue', async () => {
  const { warren } = await workspace(FILE);
  const { code, stdout } = await warren('check');
  expect(code).toBe(0);
  expect(stdout).toMatch(/^warning schedules.typo: .*\[schedule-unroutable]\nschedule nightly/);
  expect(stdout).toMatch(
    /30 4 \* \* \* \(Asia\/Tokyo\)\n( {2}[\d-]+ 04:30:00 {2}[\d-]+T19:30:00.000Z\n){3}schedule/,
  );
});

it('warren schedules lists and cancels waiting messages', async () => {
  const { outbox, pool } = await startOutbox();
  const { startWarren } = await workspace(FILE);
  const schedules = (...args: string[]) =>
    startWarren(['schedules', ...args, '--schema', testPrefix()], { DATABASE_URL: server().url }).ended;
  expect((await schedules('list', '--json')).json()).toMatchObject({
    waiting: [],
    recurring: [{ key: 'nightly' }, { key: 'typo' }],
  });

  const deliverAt = new Date(Date.now() + 7_200_000);
  for (const scheduleId of ['release:\u001b[2J', 'release:2', 'other'])
    await outbox.send(pool, 'orders', { id: 7 }, { scheduleId, deliverAt });
  const { stdout } = await schedules('list', '--prefix', 'release:', '--limit', '1');
  expect(stdout.split('\n')).toEqual([
    expect.stringContaining(`release:\\u001b[2J  ${deliverAt.toISOString()} (in 2h), to `),
    '  {"id":7}',
    expect.stringMatching(/^Listed 1 waiting message. For more, add --after \d+-1$/),
    '',
  ]);

  const cancelled = await schedules('cancel', 'release:2', 'nightly', '--json');
  expect(cancelled).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('"nightly" is a recurring message'),
  });
  expect(cancelled.json()).toEqual({ cancelled: ['release:2'], notWaiting: ['nightly'] });
  expect(await schedules('cancel', 'other')).toMatchObject({ code: 0, stdout: 'Cancelled "other".\n' });
  expect(await outbox.scheduled()).toHaveLength(1);
});

it('warren schedules says why it cannot reach the tables, without the password', async () => {
  const { warren } = await workspace();
  const closed = `postgres://app:s3cret@127.0.0.1:${await freePort()}/app`;
  for (const [args, problem] of [
    [[], 'as a postgres:// URL'],
    [['--database-url', closed], 'Cannot use PostgreSQL: connect ECONNREFUSED'],
    [['--database-url', server().url, '--schema', 'wrong'], 'has no table "wrong"."warren_outbox"'],
  ] as const) {
    const { code, stderr } = await warren('schedules', 'list', ...args);
    expect({ code, stderr }).toEqual({ code: 2, stderr: expect.stringContaining(problem) });
    expect(stderr).not.toContain('s3cret');
  }
});

it('only warren schedules needs the pg package', async () => {
  const { folder, start } = await workspace(FILE);
  const outfile = join(folder, 'warren.cjs');
  await copyFile(join(repositoryRoot, 'package.json'), join(folder, 'package.json'));
  const entryPoints = [join(repositoryRoot, 'src/cli/main.ts')];
  await build({ entryPoints, outfile, bundle: true, platform: 'node', external: ['pg'] });
  const { code, stderr } = await start([process.execPath, outfile, 'schedules', 'list'], {
    DATABASE_URL: server().url,
  }).ended;
  expect({ code, stderr }).toEqual({
    code: 2,
    stderr: 'error: warren schedules needs the pg package. Run npm install pg.\n',
  });
});
