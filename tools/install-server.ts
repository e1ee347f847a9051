// Finds RabbitMQ or PostgreSQL on this machine, or installs it from conda-forge or Debian.
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { rm, writeFile } from 'node:fs/promises';
import { createServer } from 'node:net';
import { homedir } from 'node:os';
import { delimiter, join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { promisify } from 'node:util';

const run = promisify(execFile);

const DEBIAN_SERVICE_POLICY = '/usr/sbin/policy-rc.d';
const LOCK_CHECK_INTERVAL = 250;

/** The facts about a machine that decide where a server is installed from. */
export interface Machine {
  path: string;
  cache: string;
  isRoot: boolean;
  /** Paths outside a normal user's PATH where system packages install the server. */
  packagedServers: string[];
}

export function thisMachine(packagedServers: string[]): Machine {
  return {
    path: process.env.PATH ?? '',
    cache: join(homedir(), '.cache', 'nestjs-warren'),
    isRoot: process.getuid?.() === 0,
    packagedServers,
  };
}

export function findServer(command: string, { path, packagedServers }: Machine): string | undefined {
  return which(command, path) ?? packagedServers.find((file) => existsSync(file));
}

export interface CondaPackage {
  /** The package name and version, in micromamba's syntax. */
  spec: string;
  /** The name of the package's folder in the cache. */
  folder: string;
  /** A program from the package, whose presence shows that it is installed. */
  program: string;
}

/** Installs a package once and returns its folder. Undefined if it is not installed and micromamba is missing. */
export async function installFromCondaForge(
  { spec, folder, program }: CondaPackage,
  { path, cache }: Machine,
): Promise<string | undefined> {
  const prefix = join(cache, folder);
  // micromamba writes an environment's history last, so an interrupted install is done again.
  if (existsSync(join(prefix, 'conda-meta', 'history')) && existsSync(join(prefix, 'bin', program)))
    return prefix;
  const micromamba = which('micromamba', path);
  if (!micromamba) return undefined;
  console.error(`Installing ${spec} from conda-forge into ${prefix}`);
  await rm(prefix, { recursive: true, force: true });
  const source = ['--override-channels', '--channel', 'conda-forge', spec];
  await run(micromamba, ['create', '--yes', '--quiet', '--prefix', prefix, ...source]);
  return prefix;
}

/** Installs a package system-wide, without starting its service. False unless this is root, with apt. */
export async function installFromDebian(
  names: string | string[],
  { path, isRoot }: Machine,
): Promise<boolean> {
  const apt = which('apt-get', path);
  if (!apt || !isRoot) return false;
  console.error(`Installing Debian's ${String(names)}`);
  const unlock = await waitForOtherInstalls();
  // Without a policy-rc.d script that forbids it, installing the package starts a system-wide server.
  const hasPolicy = existsSync(DEBIAN_SERVICE_POLICY);
  if (!hasPolicy) await writeFile(DEBIAN_SERVICE_POLICY, '#!/bin/sh\nexit 101\n', { mode: 0o755 });
  try {
    const env = { ...process.env, DEBIAN_FRONTEND: 'noninteractive' };
    await run(apt, ['update', '-qq'], { env });
    await run(apt, ['install', '-qq', '--no-install-recommends', ...[names].flat()], { env });
  } finally {
    if (!hasPolicy) await rm(DEBIAN_SERVICE_POLICY);
    unlock();
  }
  return true;
}

/**
 * apt fails while another apt runs, and test files install at the same time. The lock is an abstract Linux socket,
 * which only one process can listen on, and which is released when that process dies. Resolves to the unlock function.
 */
export async function waitForOtherInstalls(lockName = 'nestjs-warren-apt'): Promise<() => void> {
  for (;;) {
    const lock = createServer().unref();
    try {
      await once(lock.listen(`\0${lockName}`), 'listening');
      return () => void lock.close();
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== 'EADDRINUSE') throw error;
      await setTimeout(LOCK_CHECK_INTERVAL);
    }
  }
}

function which(command: string, path: string): string | undefined {
  return path
    .split(delimiter)
    .map((folder) => join(folder, command))
    .find((file) => existsSync(file));
}
