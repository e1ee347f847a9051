import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { cp, symlink } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { onTestFinished } from 'vitest';
import { temporaryFolder } from '../../tools/cleanup-on-exit.js';

export const repositoryRoot = join(import.meta.dirname, '../..');

/** Creates an empty folder outside the repository, and removes it when the test ends. */
export async function scratchFolder() {
  const folder = await temporaryFolder('test');
  onTestFinished(() => folder.remove());
  return folder.path;
}

/** Copies the repository without its build output, so that a build in the copy cannot affect other tests. */
export async function copyWorkTree(to: string) {
  const filter = (path: string) =>
    path === repositoryRoot || !['.git', 'node_modules', 'dist', 'coverage'].includes(basename(path));
  await cp(repositoryRoot, to, { recursive: true, filter });
}

export function linkNodeModules(to: string) {
  return symlink(join(repositoryRoot, 'node_modules'), join(to, 'node_modules'));
}

/** Starts a command as a shell would: in its own process group, without the variables of `npm test`. */
export function launch([command, ...args]: string[], cwd: string, env: NodeJS.ProcessEnv = {}) {
  const inherited = Object.entries(process.env).filter(
    ([name]) => !/^(npm_(package|lifecycle|config_local_prefix)|VITEST|NODE_ENV$)/.test(name),
  );
  const child = spawn(command!, args, {
    cwd,
    env: { ...Object.fromEntries(inherited), NO_COLOR: '1', FORCE_COLOR: undefined, ...env },
    detached: true,
  });
  let output = '';
  let isRunning = true;
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (chunk) => (output += chunk));
  const ended = once(child, 'close').then(([code]) => {
    isRunning = false;
    return { code: code as number | null, output };
  });
  const signal = (name: NodeJS.Signals) => process.kill(-child.pid!, name);
  onTestFinished(() => {
    if (isRunning) signal('SIGKILL');
  });

  return {
    ended,
    /** Sends a signal to the whole process group, as Ctrl-C does. */
    signal,
    /** Signals the command's own process, and none of its children. */
    signalAlone: (name: NodeJS.Signals) => child.kill(name),
    /** Waits until the output matches, and fails if the command ends first. */
    async prints(pattern: RegExp) {
      while (!pattern.test(output)) {
        if (!isRunning) throw new Error(`${command} ended without printing ${pattern}:\n${output}`);
        await Promise.race([once(child.stdout, 'data'), ended]);
      }
      return pattern.exec(output)!;
    },
    /** Lists the command's process and all of its current descendants. */
    processTree() {
      const all = runningProcesses();
      const processTree = all.filter(({ pid }) => pid === child.pid);
      for (const known of processTree) processTree.push(...all.filter(({ parent }) => parent === known.pid));
      return processTree;
    },
  };
}

/** Runs a command and returns its output. Throws, with that output, unless the exit code is 0. */
export async function succeed(command: string[], cwd: string, env?: NodeJS.ProcessEnv) {
  const { code, output } = await launch(command, cwd, env).ended;
  if (code !== 0) throw new Error(`${command.join(' ')} exited with ${code}:\n${output}`);
  return output;
}

export function stillRunning(processTree: { pid: number }[]) {
  return runningProcesses().filter(({ pid }) => processTree.some((known) => known.pid === pid));
}

function runningProcesses() {
  return execFileSync('ps', ['-A', '-o', 'pid=,ppid=,stat=,args='], { encoding: 'utf8' })
    .trim()
    .split('\n')
    .map((line) => line.trim().split(/\s+/))
    .filter(([, , state]) => !state!.startsWith('Z'))
    .map(([pid, parent, , ...args]) => ({
      pid: Number(pid),
      parent: Number(parent),
      command: args.join(' '),
    }));
}
