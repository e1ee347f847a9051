import { realpathSync } from 'node:fs';
import { delimiter, dirname, join } from 'node:path';
import {
  findServer,
  installFromCondaForge,
  installFromDebian,
  type Machine,
  thisMachine,
} from '../install-server.js';

const DEFAULT_VERSION = '4.2.5';
const DEBIAN_SERVER = '/usr/lib/rabbitmq/bin/rabbitmq-server';

export interface Installation {
  /** The folder of the real `rabbitmq-server` and `rabbitmqctl`, not the wrappers on PATH that switch user. */
  scripts: string;
  /** A PATH that includes the Erlang which this RabbitMQ needs. */
  path: string;
}

/**
 * Finds or installs RabbitMQ: an installed one, else conda-forge's, else Debian's when run as root.
 * Only conda-forge can serve a given `version`. With no source, the error says what to install.
 */
export async function findRabbitMq(
  version?: string,
  machine: Machine = thisMachine([DEBIAN_SERVER]),
): Promise<Installation> {
  if (version && !/^\d+\.\d+\.\d+$/.test(version)) {
    throw new Error(`RABBITMQ_VERSION must be a version such as ${DEFAULT_VERSION}, not "${version}".`);
  }
  const found = version
    ? await fromCondaForge(version, machine)
    : (installed(machine) ?? (await fromCondaForge(DEFAULT_VERSION, machine)) ?? (await fromDebian(machine)));
  if (!found) throw new Error(whatToInstall(version));
  return found;
}

function installed(machine: Machine): Installation | undefined {
  const server = findServer('rabbitmq-server', machine);
  return server ? { scripts: dirname(realpathSync(server)), path: machine.path } : undefined;
}

async function fromCondaForge(version: string, machine: Machine): Promise<Installation | undefined> {
  const wanted = {
    spec: `rabbitmq-server==${version}`,
    folder: `rabbitmq-${version}`,
    program: 'rabbitmqctl',
  };
  const prefix = await installFromCondaForge(wanted, machine);
  if (!prefix) return undefined;
  return {
    scripts: join(prefix, 'lib', 'rabbitmq', 'sbin'),
    path: join(prefix, 'bin') + delimiter + machine.path,
  };
}

async function fromDebian(machine: Machine): Promise<Installation | undefined> {
  return (await installFromDebian('rabbitmq-server', machine)) ? installed(machine) : undefined;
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
