import { spawn, type SpawnOptions } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, rm } from 'node:fs/promises';
import { constants, tmpdir } from 'node:os';
import { join } from 'node:path';

// No exit handler runs on SIGKILL, but the kernel still closes this process's pipes. So each child process and
// temporary folder is watched by a small shell, which cleans up when its standard input closes.
const KILL_GROUP_WHEN_INPUT_ENDS =
  'exec 3<&0; (read _ <&3; kill -KILL 0) >&- 2>&- & exec "$@" </dev/null 3<&-';
// The one-second pause lets child processes die first, so that none writes into the folder after its removal.
const REMOVE_WHEN_INPUT_ENDS = 'read _ || { sleep 1; rm -rf "$1"; }';

export interface SpawnedProcess {
  /** The exit code, or 128 plus the number of the signal that ended it. */
  readonly exited: Promise<number>;
  /** Sends the signal, SIGKILL by default, and waits for the end. */
  kill(signal?: NodeJS.Signals): Promise<number>;
}

export interface ProcessOptions extends Pick<SpawnOptions, 'cwd' | 'env' | 'uid' | 'gid'> {
  /** A file descriptor for the command's output. Default: this process's stdout and stderr. */
  output?: number;
}

/** Runs a command in its own process group, which is killed when this process ends, however it ends. */
export function spawnWithCleanup(
  command: string[],
  { output, ...options }: ProcessOptions = {},
): SpawnedProcess {
  const child = spawn('/bin/sh', ['-c', KILL_GROUP_WHEN_INPUT_ENDS, 'sh', ...command], {
    ...options,
    detached: true,
    stdio: ['pipe', output ?? 'inherit', output ?? 'inherit'],
  });
  const exited = once(child, 'exit').then(
    () => child.exitCode ?? 128 + constants.signals[child.signalCode ?? 'SIGKILL'],
  );
  return {
    exited,
    kill(signal = 'SIGKILL'): Promise<number> {
      child.kill(signal);
      return exited;
    },
  };
}

export interface TemporaryFolder {
  readonly path: string;
  remove(): Promise<void>;
}

/** Creates a folder that is removed by `remove()`, or else when this process ends, even by SIGKILL. */
export async function temporaryFolder(label: string): Promise<TemporaryFolder> {
  const path = await mkdtemp(join(tmpdir(), `warren-${label}-`));
  const cleaner = spawn('/bin/sh', ['-c', REMOVE_WHEN_INPUT_ENDS, 'sh', path], {
    detached: true,
    stdio: ['pipe', 'ignore', 'ignore'],
  });
  const exited = once(cleaner, 'exit');
  return {
    path,
    async remove(): Promise<void> {
      await rm(path, { recursive: true, force: true, maxRetries: 5 });
      if (cleaner.stdin.writable) cleaner.stdin.end('\n');
      await exited;
    },
  };
}
