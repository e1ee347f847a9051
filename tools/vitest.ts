import { join } from 'node:path';
import { exitCodeOf } from './command.js';
import { spawnWithCleanup } from './cleanup-on-exit.js';

const root = join(import.meta.dirname, '..');

export interface VitestOptions {
  /** Environment variables that override those of this process. */
  env: NodeJS.ProcessEnv;
  stopped: Promise<NodeJS.Signals>;
  /** The path of the Node binary that runs Vitest. Default: the current one. */
  node?: string;
}

/** Runs Vitest once and returns its exit code. The tests are killed if this process ends. */
export function runVitest(args: string[], options: VitestOptions): Promise<number> {
  const { env, stopped, node = process.execPath } = options;
  const vitest = [node, join(root, 'node_modules/vitest/vitest.mjs'), 'run', ...args];
  const { exited } = spawnWithCleanup(vitest, { cwd: root, env: { ...process.env, ...env } });
  return Promise.race([exited, stopped.then(exitCodeOf)]);
}
