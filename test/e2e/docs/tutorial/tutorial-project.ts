import { readFileSync } from 'node:fs';
import { chmod, copyFile, mkdir, readdir, symlink, writeFile } from 'node:fs/promises';
import { delimiter, join } from 'node:path';
import { repositoryRoot, succeed } from '../../../support/processes.js';

const page = readFileSync(join(repositoryRoot, 'docs/tutorial.md'), 'utf8');
const installed = join(repositoryRoot, 'node_modules');

const blocks = [...page.matchAll(/^ *```(\w+)\n(.*?)^ *```$/gms)].map(([, language, text]) => ({
  language,
  text,
}));

/** The page's files by path. Each is a code block whose first line is a comment with that path. */
export const files = new Map(
  blocks.flatMap(({ text }) => {
    const path = /^(?:#|\/\/) (\S+)\n/.exec(text!)?.[1];
    return path ? [[path, text!] as const] : [];
  }),
);

/** The lines of the page's shell blocks that contain `part`. */
export function commands(part: string) {
  const found = blocks
    .flatMap(({ language, text }) => (language === 'sh' ? text!.split('\n') : []))
    .map((line) => line.trim())
    .filter((line) => line.includes(part));
  if (found.length === 0) throw new Error(`The tutorial has no command with "${part}"`);
  return found;
}

/** The output that the page shows, in the block that contains `part`. */
export function shownOutput(part: string) {
  const block = blocks.find(({ language, text }) => language === 'text' && text!.includes(part));
  if (!block) throw new Error(`The tutorial shows no output with "${part}"`);
  return block.text!.trim();
}

/** Runs a command of the page in a shell. It leaves out `npx`, which would download a program that is missing. */
export function run(command: string, folder: string, env: NodeJS.ProcessEnv = {}) {
  const PATH = [join(folder, 'node_modules/.bin'), join(installed, '.bin'), process.env.PATH].join(delimiter);
  return succeed(['sh', '-c', command.replace(/^npx /, '')], folder, { PATH, ...env });
}

/** Follows the page and writes its files, except for `.env`, which each test writes with its own addresses. */
export async function createProject(parent: string) {
  const project = join(parent, 'coupons');
  const { version } = JSON.parse(readFileSync(join(installed, '@nestjs/cli/package.json'), 'utf8'));
  const [generate] = commands(`npx @nestjs/cli@${parseInt(version)} new `);
  await run(`${generate!.replace(/@nestjs\/cli@\d+/, 'nest')} --skip-install --skip-git`, parent);
  await installPackages(project);
  await run(commands('rm -r ')[0]!, project);
  await run(commands('warren init')[0]!, project);
  for (const [path, text] of files) if (path !== '.env') await writeFile(join(project, path), text);
  return project;
}

/**
 * Replaces `npm install`, which takes minutes: links the repository's packages, and compiles this one beside them.
 * The tests in `test/e2e/package` cover a real installation.
 */
async function installPackages(project: string) {
  const modules = join(project, 'node_modules');
  const warren = join(modules, 'nestjs-warren');
  await mkdir(warren, { recursive: true });
  for (const name of await readdir(installed)) {
    if (!name.startsWith('.')) await symlink(join(installed, name), join(modules, name));
  }
  await copyFile(join(repositoryRoot, 'package.json'), join(warren, 'package.json'));
  await run(`tsc -p tsconfig.build.json --outDir "$OUT"`, repositoryRoot, { OUT: join(warren, 'dist/esm') });
  await mkdir(join(modules, '.bin'));
  await symlink(join(warren, 'dist/esm/cli/main.js'), join(modules, '.bin/warren'));
  await chmod(join(modules, '.bin/warren'), 0o755);
}
