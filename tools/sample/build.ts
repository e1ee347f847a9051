import { createHash } from 'node:crypto';
import { existsSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { tether } from '../tether.js';

const root = join(import.meta.dirname, '../..');
export const sampleApp = join(root, 'sample-app');

const SOURCES = [
  'src',
  'package-lock.json',
  'tsconfig.json',
  'tsconfig.build.json',
  'sample-app/src',
  'sample-app/tsconfig.build.json',
];
const STAMP = join(sampleApp, 'dist', '.built-from');

/** Builds the package and then the sample app, unless nothing has changed since the last time. */
export async function buildSampleApp(): Promise<void> {
  const sources = fingerprint(SOURCES);
  const stamp = (): string => `${sources} ${fingerprint(['dist/esm'])}`;
  if (existsSync(STAMP) && readFileSync(STAMP, 'utf8') === stamp()) return;

  console.log('Building the sample app...');
  const nest = join(root, 'node_modules', '.bin', 'nest');
  for (const cwd of [root, sampleApp]) {
    if ((await tether([nest, 'build'], { cwd }).exited) !== 0) throw new Error(`nest build failed in ${cwd}`);
  }
  writeFileSync(STAMP, stamp());
}

/** Changes when anything at or below these paths is written, added or removed. */
function fingerprint(paths: string[]): string {
  const hash = createHash('sha256');
  const add = (path: string): void => {
    const stats = statSync(path, { throwIfNoEntry: false });
    hash.update(`${path} ${stats?.mtimeMs}\n`);
    if (stats?.isDirectory()) for (const name of readdirSync(path)) add(join(path, name));
  };
  for (const path of paths) add(join(root, path));
  return hash.digest('hex');
}
