import { existsSync } from 'node:fs';
import { join, relative } from 'node:path';
import { buildSync } from 'esbuild';
import { temporaryFolder } from '../../tools/cleanup-on-exit.js';
import { repositoryRoot, linkNodeModules } from './processes.js';

const { path: folder } = await temporaryFolder('programs');
await linkNodeModules(folder);

/** Bundles a program with the source into one file. Plain `node` starts it three times as fast as `tsx` would. */
export function bundled(program: string) {
  const outfile = join(folder, `${relative(repositoryRoot, program)}.mjs`);
  if (!existsSync(outfile)) {
    buildSync({
      entryPoints: [program],
      outfile,
      bundle: true,
      packages: 'external',
      platform: 'node',
      format: 'esm',
      target: 'node20',
      keepNames: true,
    });
  }
  return outfile;
}
