import { createHash } from 'node:crypto';
import { existsSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { spawnWithCleanup } from '../cleanup-on-exit.js';
import { embedPages } from '../console/build-pages.js';

const root = join(import.meta.dirname, '../..');
export const sampleApp = join(root, 'sample-app');

/** Builds the package and then the sample app, skipping each if it is unchanged since its last build. */
export async function buildSampleApp(): Promise<void> {
  await build('the package', root, 'dist/esm', ['src', 'package-lock.json'], () => embedPages('esm'));
  await build('the sample app', sampleApp, 'dist', ['src', '../dist/esm']);
}

async function build(
  what: string,
  cwd: string,
  output: string,
  inputs: string[],
  finish?: () => void,
): Promise<void> {
  const sources = fingerprint(cwd, [...inputs, 'tsconfig.json', 'tsconfig.build.json']);
  const stamp = (): string => `${sources} ${fingerprint(cwd, [output])}`;
  // The stamp file is kept outside the output folder, because everything in that folder is published.
  const stampFile = join(cwd, '.built-from');
  if (existsSync(stampFile) && readFileSync(stampFile, 'utf8') === stamp()) return;

  console.log(`Building ${what}...`);
  const nest = join(root, 'node_modules', '.bin', 'nest');
  if ((await spawnWithCleanup([nest, 'build'], { cwd }).exited) !== 0)
    throw new Error(`nest build failed in ${cwd}`);
  finish?.();
  writeFileSync(stampFile, stamp());
}

/** A hash that changes when any file under these paths is written, added or removed. */
function fingerprint(folder: string, paths: string[]): string {
  const hash = createHash('sha256');
  const add = (path: string): void => {
    const stats = statSync(path, { throwIfNoEntry: false });
    hash.update(`${path} ${stats?.mtimeMs}\n`);
    if (stats?.isDirectory()) for (const name of readdirSync(path)) add(join(path, name));
  };
  for (const path of paths) add(join(folder, path));
  return hash.digest('hex');
}
