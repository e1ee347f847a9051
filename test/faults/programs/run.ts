import { join } from 'node:path';
import type { RabbitConfig } from 'nestjs-warren';
import { bundled } from '../../support/bundle.js';
import { testConfig } from '../../support/index.js';
import { repositoryRoot, launch } from '../../support/processes.js';

/** Runs a program from this folder with the test's queue names. The process is killed when the test ends. */
export function runProgram(
  [name, ...args]: [
    name:
      | 'large-payloads'
      | 'outbox-relay'
      | 'outbox-shop'
      | 'saga-shop'
      | 'schedule-shop'
      | 'partition-worker'
      | 'worker'
      | 'flood'
      | 'burst'
      | 'oversize',
    ...args: string[],
  ],
  config: RabbitConfig,
  nodeFlags: string[] = [],
) {
  const command = [process.execPath, ...nodeFlags, bundled(join(import.meta.dirname, `${name}.ts`))];
  return launch([...command, ...args], repositoryRoot, { CONFIG: JSON.stringify(testConfig(config)) });
}
