import { execFileSync } from 'node:child_process';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { buildSync } from 'esbuild';
import { temporaryFolder } from '../../tools/cleanup-on-exit.js';
import { linkNodeModules, repositoryRoot } from './processes.js';

/** The first release, whose stored data must stay readable and whose instances must run beside today's. */
const RELEASED = '5b1bcee';

/** Builds the first release from the repository's history, and returns its main and outbox exports. */
export async function loadReleased(): Promise<
  typeof import('nestjs-warren') & typeof import('nestjs-warren/outbox')
> {
  const { path } = await temporaryFolder('released');
  const archive = join(path, 'released.tar');
  try {
    execFileSync('git', ['archive', '-o', archive, RELEASED, 'src', 'tsconfig.json'], {
      cwd: repositoryRoot,
    });
  } catch (cause) {
    throw new Error(`This test needs commit ${RELEASED}. In a shallow clone, run git fetch --unshallow.`, {
      cause,
    });
  }
  execFileSync('tar', ['-xf', archive], { cwd: path });
  await linkNodeModules(path);
  const outfile = join(path, 'released.cjs');
  buildSync({
    stdin: {
      contents: "export * from './src/index.ts'; export * from './src/outbox/index.ts';",
      resolveDir: path,
    },
    outfile,
    bundle: true,
    packages: 'external',
    platform: 'node',
    keepNames: true,
  });
  return createRequire(import.meta.url)(outfile);
}
