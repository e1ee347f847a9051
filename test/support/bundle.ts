import { existsSync } from 'node:fs';
import { join, relative } from 'node:path';
import { buildSync } from 'esbuild';
import { temporaryFolder } from '../../tools/cleanup-on-exit.js';
import { repositoryRoot, linkNodeModules } from './processes.js';

const { path: folder } = await temporaryFolder('programs');
await linkNodeModules(folder);

/** Compiles a program and our source into one file for plain `node`, which starts in a third of the time of `tsx`. */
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
