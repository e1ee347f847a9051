import { findServer, installFromDebian, type Machine, thisMachine } from '../install-server.js';

export interface PrometheusPrograms {
  readonly prometheus: string;
  readonly promtool: string;
}

/** Finds Prometheus and promtool, or installs Debian's when run as root. conda-forge's package has no promtool. */
export async function findPrometheus(machine: Machine = thisMachine([])): Promise<PrometheusPrograms> {
  if (!installed(machine)) await installFromDebian('prometheus', machine);
  const found = installed(machine);
  if (found) return found;
  throw new Error(
    'Prometheus and promtool were not found, and cannot be installed here. ' +
      'Run `sudo apt-get install prometheus` or `brew install prometheus`.',
  );
}

function installed(machine: Machine): PrometheusPrograms | undefined {
  const prometheus = findServer('prometheus', machine);
  const promtool = findServer('promtool', machine);
  return prometheus && promtool ? { prometheus, promtool } : undefined;
}
