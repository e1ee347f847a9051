import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { inject, onTestFinished } from 'vitest';
import { stringify } from 'yaml';
import { allowAnyName } from './names.js';
import { scratchFolder } from './processes.js';

export const warrenScript = inject('warrenScript');

/** Creates a temporary folder in which to run the `warren` command. `config` is written to its rabbit.yaml. */
export async function workspace(config?: string | object) {
  allowAnyName();
  const folder = await scratchFolder();

  /** Writes text and bytes as they are, and anything else as YAML. */
  const write = (name: string, content: string | object) =>
    writeFile(
      join(folder, name),
      typeof content === 'string' || Buffer.isBuffer(content) ? content : stringify(content),
    );
  if (config !== undefined) await write('rabbit.yaml', config);

  /** Starts a program in the folder, with no environment variables except `PATH` and `env`. */
  function start([program, ...args]: string[], env: NodeJS.ProcessEnv = {}) {
    const child = spawn(program!, args, { cwd: folder, env: { PATH: process.env.PATH, ...env } });
    onTestFinished(() => void child.kill('SIGKILL'));
    const output = { stdout: '', stderr: '' };
    for (const name of ['stdout', 'stderr'] as const) {
      child[name].setEncoding('utf8').on('data', (chunk) => (output[name] += chunk));
    }
    const ended = once(child, 'close').then(([code]) => ({
      code: code as number | null,
      ...output,
      json: (): any => JSON.parse(output.stdout),
    }));
    return { child, output, ended };
  }

  const startWarren = (args: string[], env?: NodeJS.ProcessEnv) =>
    start([process.execPath, warrenScript, ...args], env);

  return {
    folder,
    write,
    start,
    startWarren,
    /** Runs `warren` to its end, with pipes and no terminal: `{ code, stdout, stderr, json() }`. */
    warren: (...args: string[]) => startWarren(args).ended,
  };
}
