import { existsSync, readdirSync, realpathSync } from 'node:fs';
import { dirname, join } from 'node:path';
import {
  findServer,
  installFromCondaForge,
  installFromDebian,
  type Machine,
  thisMachine,
} from '../install-server.js';

const CONDA_PACKAGE = { spec: 'postgresql=17', folder: 'postgresql-17', program: 'initdb' };
const DEBIAN_VERSIONS = '/usr/lib/postgresql';

/** The install folder for root. PostgreSQL then runs as another user, who cannot read root's home folder. */
const CACHE_OF_ROOT = '/var/cache/nestjs-warren';

/**
 * Finds or installs PostgreSQL: an installed one, else conda-forge's, else Debian's when run as root. Gives the
 * folder of `postgres` and `initdb`. With no source, the error says what to install.
 */
export async function findPostgres(machine: Machine = postgresMachine()): Promise<string> {
  const found = installed(machine) ?? (await fromCondaForge(machine)) ?? (await fromDebian(machine));
  if (found) return found;
  throw new Error(
    [
      'No PostgreSQL was found, and none can be installed here. Do one of these:',
      '  - Install micromamba, which then fetches PostgreSQL from conda-forge.',
      '  - Install PostgreSQL: `sudo apt-get install postgresql` or `brew install postgresql`.',
    ].join('\n'),
  );
}

function postgresMachine(): Machine {
  const versions = existsSync(DEBIAN_VERSIONS) ? readdirSync(DEBIAN_VERSIONS) : [];
  const newestFirst = versions.toSorted((a, b) => Number(b) - Number(a));
  const machine = thisMachine(
    newestFirst.map((version) => join(DEBIAN_VERSIONS, version, 'bin', 'postgres')),
  );
  return machine.isRoot ? { ...machine, cache: CACHE_OF_ROOT } : machine;
}

function installed(machine: Machine): string | undefined {
  const server = findServer('postgres', machine);
  return server && dirname(realpathSync(server));
}

async function fromCondaForge(machine: Machine): Promise<string | undefined> {
  const prefix = await installFromCondaForge(CONDA_PACKAGE, machine);
  return prefix && join(prefix, 'bin');
}

async function fromDebian(machine: Machine): Promise<string | undefined> {
  return (await installFromDebian('postgresql', machine)) ? installed(postgresMachine()) : undefined;
}
