import { join } from 'node:path';
import { build } from 'esbuild';
import { expect, it } from 'vitest';
import { buildPages } from '../../../tools/console/build-pages.js';

async function importsOf(entry: string) {
  const entryPoints = [join(import.meta.dirname, '../../../src', entry)];
  const { metafile } = await build({
    entryPoints,
    bundle: true,
    platform: 'node',
    packages: 'external',
    write: false,
    metafile: true,
  });
  return Object.values(metafile.inputs).flatMap(({ imports }) => imports.map(({ path }) => path));
}

it('builds the pages within 100 KB gzipped, and fails the build above the limit', () => {
  expect(buildPages(100_000).script).toContain('/*! preact');
  expect(() => buildPages(10_000)).toThrow(/have \d+ bytes gzipped, and may have 10000/);
});

it('adds nothing to an app without the console, and no package to one with it', async () => {
  const [core, withConsole] = await Promise.all([importsOf('index.ts'), importsOf('console/index.ts')]);
  expect(core.filter((path) => path.includes('src/console/'))).toEqual([]);
  expect(withConsole.filter((path) => !/(^|\/)src\/|^\.|^node:/.test(path) && !core.includes(path))).toEqual(
    [],
  );
});
