// Where the launchers get a server from: this machine, conda-forge, or Debian.
import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { rm, writeFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { delimiter, join } from 'node:path';
import { promisify } from 'node:util';

const run = promisify(execFile);

const DEBIAN_SERVICE_POLICY = '/usr/sbin/policy-rc.d';

/** What the choice of a source depends on. */
export interface Machine {
  path: string;
  cache: string;
  isRoot: boolean;
  /** Where packages put the server outside an ordinary user's PATH. */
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
  /** As micromamba takes it: a name and a version. */
  spec: string;
  /** Its folder in the cache. */
  folder: string;
  /** One of the programs that it brings. */
  program: string;
}

/** The prefix of the package's environment, which is made once. Undefined if that needs a missing micromamba. */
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
export async function installFromDebian(name: string, { path, isRoot }: Machine): Promise<boolean> {
  const apt = which('apt-get', path);
  if (!apt || !isRoot) return false;
  console.error(`Installing Debian's ${name}`);
  // Without a policy that forbids it, the package starts a system-wide server.
  const hasPolicy = existsSync(DEBIAN_SERVICE_POLICY);
  if (!hasPolicy) await writeFile(DEBIAN_SERVICE_POLICY, '#!/bin/sh\nexit 101\n', { mode: 0o755 });
  try {
    const env = { ...process.env, DEBIAN_FRONTEND: 'noninteractive' };
    await run(apt, ['update', '-qq'], { env });
    await run(apt, ['install', '-qq', '--no-install-recommends', name], { env });
  } finally {
    if (!hasPolicy) await rm(DEBIAN_SERVICE_POLICY);
  }
  return true;
}

function which(command: string, path: string): string | undefined {
  return path
    .split(delimiter)
    .map((folder) => join(folder, command))
    .find((file) => existsSync(file));
}
