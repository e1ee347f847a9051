import { join } from 'node:path';
import { exitCodeOf } from './command.js';
import { spawnWithCleanup } from './cleanup-on-exit.js';

const root = join(import.meta.dirname, '..');

export interface VitestOptions {
  /** Laid over this process's environment. */
  env: NodeJS.ProcessEnv;
  stopped: Promise<NodeJS.Signals>;
  /** The Node that runs it. By default, this one. */
  node?: string;
}

/** Runs tests once and gives the exit code. They end with this process. */
export function runVitest(args: string[], options: VitestOptions): Promise<number> {
  const { env, stopped, node = process.execPath } = options;
  const vitest = [node, join(root, 'node_modules/vitest/vitest.mjs'), 'run', ...args];
  const { exited } = spawnWithCleanup(vitest, { cwd: root, env: { ...process.env, ...env } });
  return Promise.race([exited, stopped.then(exitCodeOf)]);
}
