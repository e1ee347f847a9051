import { realpath, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { scratchFolder, succeed } from '../../support/processes.js';

/** Replaces `sh -c`. It knows no operators, quotes, variables or built-in commands. */
const SCRIPT_RUNNER = `#!/usr/bin/env node
const [program, ...args] = process.argv.at(-1).split(' ');
process.exitCode = require('node:child_process').spawnSync(program, args, { stdio: 'inherit' }).status ?? 1;
`;

/** Runs npm without what Windows lacks: its scripts get no POSIX shell, and Node is the only program on `PATH`. */
export async function npmWithoutShell(args: string[], cwd: string) {
  const PATH = await scratchFolder();
  const runner = join(PATH, 'run-script.cjs');
  await symlink(process.execPath, join(PATH, 'node'));
  await writeFile(runner, SCRIPT_RUNNER, { mode: 0o755 });
  const npm = await realpath((await succeed(['sh', '-c', 'command -v npm'], cwd)).trim());
  return succeed([npm, ...args, '--script-shell', runner], cwd, { PATH });
}
