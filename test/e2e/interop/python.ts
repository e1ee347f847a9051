import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { installFromCondaForge, installFromDebian, thisMachine } from '../../../tools/install-server.js';

const run = promisify(execFile);

/** Finds a Python with pika: an installed one, or else Debian's when run as root, or else conda-forge's. */
export async function findPython(machine = thisMachine(['/usr/bin/python3'])) {
  const env = { ...process.env, PATH: machine.path };

  async function installed() {
    for (const python of [...machine.packagedServers, 'python3']) {
      if (await run(python, ['-c', 'import pika'], { env }).catch(() => false)) return python;
    }
    return undefined;
  }

  async function fromDebian() {
    return (await installFromDebian('python3-pika', machine)) ? installed() : undefined;
  }

  async function fromCondaForge() {
    const prefix = await installFromCondaForge({ spec: 'pika', folder: 'pika', program: 'python' }, machine);
    return prefix && join(prefix, 'bin', 'python');
  }

  const failures: string[] = [];
  for (const source of [installed, fromDebian, fromCondaForge]) {
    const python = await source().catch((error) => void failures.push(error.message));
    if (python) return python;
  }
  throw new Error(
    [
      'No Python with pika was found, and none could be installed. Do one of these:',
      '  - `sudo apt-get install python3-pika`, or `python3 -m pip install pika`.',
      '  - Install micromamba, which then fetches it from conda-forge.',
      ...failures,
    ].join('\n'),
  );
}
