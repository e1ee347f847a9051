import { mkdir, readdir, realpath, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { connect } from 'amqplib';
import { describe, expect, it, onTestFinished } from 'vitest';
import { findRabbitMq } from '../../../tools/broker/installation.js';
import { startBroker } from '../../../tools/broker/launcher.js';
import { findPostgres } from '../../../tools/postgres/installation.js';
import { observe } from '../../support/observer.js';
import { unique } from '../../support/names.js';
import { repositoryRoot, launch, scratchFolder, stillRunning } from '../../support/processes.js';

/** Simulates a non-root user's machine whose PATH has only these programs. Each is a script that fails. */
async function machineWith(...programs: string[]) {
  const path = await realpath(await scratchFolder());
  for (const program of programs) {
    await writeFile(join(path, program), `#!/bin/sh\necho "${program} was run with $*" >&2; exit 1`, {
      mode: 0o755,
    });
  }
  return { path, cache: join(path, 'cache'), isRoot: false, packagedServers: [] };
}

describe('finding RabbitMQ', () => {
  it('says what to install, and the docker line, when there is no source', async () => {
    await expect(findRabbitMq(undefined, await machineWith('apt-get'))).rejects.toThrow(
      /micromamba.*apt-get install rabbitmq-server.*docker run .* rabbitmq:4\n.*RABBITMQ_URL=/s,
    );
  });

  it('prefers an installed RabbitMQ, and bypasses its wrapper script', async () => {
    const machine = await machineWith('micromamba');
    const scripts = join(machine.path, 'sbin');
    await mkdir(scripts);
    await writeFile(join(scripts, 'wrapper'), '');
    await symlink(join(scripts, 'wrapper'), join(machine.path, 'rabbitmq-server'));
    expect(await findRabbitMq(undefined, machine)).toMatchObject({ scripts });
  });

  it('asks conda-forge for a given version, though another is installed', async () => {
    await expect(findRabbitMq('3.13.7', await machineWith('rabbitmq-server', 'micromamba'))).rejects.toThrow(
      /micromamba was run with .* conda-forge rabbitmq-server==3\.13\.7/,
    );
  });

  it('refuses a malformed version', async () => {
    await expect(findRabbitMq('../4', await machineWith())).rejects.toThrow('must be a version');
  });
});

describe('finding PostgreSQL', () => {
  it('says what to install when there is no source', async () => {
    await expect(findPostgres(await machineWith('apt-get'))).rejects.toThrow(
      /micromamba.*apt-get install postgresql/s,
    );
  });

  it('prefers an installed one, and else asks conda-forge', async () => {
    const machine = await machineWith('postgres', 'micromamba');
    expect(await findPostgres(machine)).toBe(machine.path);
    await expect(findPostgres(await machineWith('micromamba'))).rejects.toThrow(
      /micromamba was run with .* conda-forge postgresql=/,
    );
  });
});

it('leaves no process and no folder when its caller is killed', async () => {
  const TMPDIR = await scratchFolder();
  const script = `
    const { spawnWithCleanup, temporaryFolder } = await import('./tools/cleanup-on-exit.ts');
    await temporaryFolder('orphan');
    spawnWithCleanup(['sh', '-c', 'sleep 600 & echo running; wait']);`;
  const caller = launch(['node', '--import', 'tsx', '--input-type=module', '-e', script], repositoryRoot, {
    TMPDIR,
  });
  await caller.prints(/running/);
  const processTree = caller.processTree();
  const folders = async () => (await readdir(TMPDIR)).filter((name) => name.startsWith('warren-'));
  expect(await folders()).toHaveLength(1);
  expect(processTree.length).toBeGreaterThanOrEqual(5);

  caller.signal('SIGKILL');

  await expect.poll(() => stillRunning(processTree)).toEqual([]);
  expect(await folders()).toEqual([]);
});

// A machine that sets RABBITMQ_URL may have no RabbitMQ to launch, and does not need the launcher.
it.skipIf(process.env.RABBITMQ_URL)(
  'restarts a killed node on the same port, with its data',
  { timeout: 240_000 },
  async () => {
    const broker = await startBroker();
    onTestFinished(() => broker.stop());
    const before = await observe(broker.url);
    await (await before.channel()).assertQueue(unique('kept'));
    await before.send(unique('kept'), 'still here', { persistent: true });

    await broker.kill();
    await expect(connect(broker.url)).rejects.toThrow('ECONNREFUSED');
    await broker.restart();

    const after = await observe(broker.url);
    expect((await after.take(unique('kept'))).json).toBe('still here');
    expect(await broker.ctl('list_queues', 'name')).toContain(unique('kept'));
  },
);
