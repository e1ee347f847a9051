import { join } from 'node:path';
import { findServer, installFromCondaForge, installFromDebian, thisMachine } from '../install-server.js';

const PROGRAM = 'redis-server';
const CONDA_PACKAGE = { spec: 'redis-server=8', folder: 'redis-8', program: PROGRAM };

/** Finds or installs `redis-server`: an installed one, else conda-forge's, else Debian's when run as root. */
export async function findRedis(): Promise<string> {
  const machine = thisMachine([]);
  const installed = findServer(PROGRAM, machine);
  if (installed) return installed;
  const prefix = await installFromCondaForge(CONDA_PACKAGE, machine);
  if (prefix) return join(prefix, 'bin', PROGRAM);
  const fromDebian = (await installFromDebian(PROGRAM, machine)) && findServer(PROGRAM, machine);
  if (fromDebian) return fromDebian;
  throw new Error(
    [
      'No Redis was found, and none can be installed here. Do one of these:',
      '  - Install micromamba, which then fetches Redis from conda-forge.',
      '  - Install Redis: `sudo apt-get install redis-server` or `brew install redis`.',
    ].join('\n'),
  );
}
