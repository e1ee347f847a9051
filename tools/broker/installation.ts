import { execFile } from 'node:child_process';
import { existsSync, realpathSync } from 'node:fs';
import { rm, writeFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { delimiter, dirname, join } from 'node:path';
import { promisify } from 'node:util';

const run = promisify(execFile);

const DEFAULT_VERSION = '4.2.5';
const DEBIAN_SERVER = '/usr/lib/rabbitmq/bin/rabbitmq-server';
const DEBIAN_SERVICE_POLICY = '/usr/sbin/policy-rc.d';

export interface Installation {
  /** The folder of the real `rabbitmq-server` and `rabbitmqctl`. The wrappers on PATH switch user. */
  scripts: string;
  /** A PATH on which its Erlang is found. */
  path: string;
}

/** What the choice of a RabbitMQ depends on. */
export interface Machine {
  path: string;
  cache: string;
  isRoot: boolean;
  /** Where packages put `rabbitmq-server` outside an ordinary user's PATH. */
  packagedServers: string[];
}

export function thisMachine(): Machine {
  return {
    path: process.env.PATH ?? '',
    cache: join(homedir(), '.cache', 'nestjs-warren'),
    isRoot: process.getuid?.() === 0,
    packagedServers: [DEBIAN_SERVER],
  };
}

/**
 * Finds or installs RabbitMQ: an installed one, else conda-forge's, else Debian's when run as root.
 * Only conda-forge can serve a given `version`. With no source, the error says what to install.
 */
export async function findRabbitMq(version?: string, machine = thisMachine()): Promise<Installation> {
  if (version && !/^\d+\.\d+\.\d+$/.test(version)) {
    throw new Error(`RABBITMQ_VERSION must be a version such as ${DEFAULT_VERSION}, not "${version}".`);
  }
  const found = version
    ? await fromCondaForge(version, machine)
    : (installed(machine) ?? (await fromCondaForge(DEFAULT_VERSION, machine)) ?? (await fromDebian(machine)));
  if (!found) throw new Error(whatToInstall(version));
  return found;
}

function installed({ path, packagedServers }: Machine): Installation | undefined {
  const server = which('rabbitmq-server', path) ?? packagedServers.find((file) => existsSync(file));
  return server ? { scripts: dirname(realpathSync(server)), path } : undefined;
}

async function fromCondaForge(version: string, { path, cache }: Machine): Promise<Installation | undefined> {
  const prefix = join(cache, `rabbitmq-${version}`);
  // micromamba writes an environment's history last, so an interrupted install is done again.
  if (!existsSync(join(prefix, 'conda-meta', 'history')) || !existsSync(join(prefix, 'bin', 'rabbitmqctl'))) {
    const micromamba = which('micromamba', path);
    if (!micromamba) return undefined;
    console.error(`Installing RabbitMQ ${version} from conda-forge into ${prefix}`);
    await rm(prefix, { recursive: true, force: true });
    const source = ['--override-channels', '--channel', 'conda-forge', `rabbitmq-server==${version}`];
    await run(micromamba, ['create', '--yes', '--quiet', '--prefix', prefix, ...source]);
  }
  return { scripts: join(prefix, 'lib', 'rabbitmq', 'sbin'), path: join(prefix, 'bin') + delimiter + path };
}

async function fromDebian(machine: Machine): Promise<Installation | undefined> {
  const apt = which('apt-get', machine.path);
  if (!apt || !machine.isRoot) return undefined;
  console.error("Installing Debian's rabbitmq-server");
  // Without a policy that forbids it, the package starts a system-wide broker on every interface.
  const hasPolicy = existsSync(DEBIAN_SERVICE_POLICY);
  if (!hasPolicy) await writeFile(DEBIAN_SERVICE_POLICY, '#!/bin/sh\nexit 101\n', { mode: 0o755 });
  try {
    const env = { ...process.env, DEBIAN_FRONTEND: 'noninteractive' };
    await run(apt, ['update', '-qq'], { env });
    await run(apt, ['install', '-qq', '--no-install-recommends', 'rabbitmq-server'], { env });
  } finally {
    if (!hasPolicy) await rm(DEBIAN_SERVICE_POLICY);
  }
  return installed(machine);
}

function which(command: string, path: string): string | undefined {
  return path
    .split(delimiter)
    .map((folder) => join(folder, command))
    .find((file) => existsSync(file));
}

function whatToInstall(version?: string): string {
  return [
    `No RabbitMQ${version ? ` ${version}` : ''} was found, and none can be installed here. Do one of these:`,
    '  - Install micromamba, which then fetches RabbitMQ from conda-forge.',
    ...(version
      ? []
      : ['  - Install RabbitMQ: `sudo apt-get install rabbitmq-server` or `brew install rabbitmq`.']),
    '  - Run a broker yourself, and name it:',
    `      docker run --rm -d -p 127.0.0.1:5672:5672 rabbitmq:${version ?? '4'}`,
    '      export RABBITMQ_URL=amqp://127.0.0.1:5672',
  ].join('\n');
}
