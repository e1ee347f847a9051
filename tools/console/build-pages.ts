// Bundles the console's pages into a module that replaces src/console/built-pages.ts: in dist, and in the tests.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { buildSync } from 'esbuild';
import type { BuiltPages } from '../../src/console/built-pages.js';

const root = join(import.meta.dirname, '../..');
const BUNDLED_LIBRARIES = ['preact', '@dagrejs/dagre', '@dagrejs/graphlib'];
const MAX_GZIPPED_BYTES = 100_000;

export const BUILT_PAGES_SOURCE = /[\\/]src[\\/]console[\\/]built-pages\.ts$/;

/** Throws if the pages have grown past their limit. */
export function buildPages(maxGzippedBytes = MAX_GZIPPED_BYTES): BuiltPages {
  const licences = BUNDLED_LIBRARIES.map(
    (name) => `/*! ${name}\n${readFileSync(join(root, 'node_modules', name, 'LICENSE'), 'utf8')}*/\n`,
  );
  const pages = { script: licences.join('') + bundle('main.tsx'), styles: bundle('styles/main.css') };
  const size = gzipSync(pages.script).length + gzipSync(pages.styles).length;
  if (size <= maxGzippedBytes) return pages;
  throw new Error(`The console's pages have ${size} bytes gzipped, and may have ${maxGzippedBytes}.`);
}

export function builtPagesModule(format: 'esm' | 'cjs' = 'esm'): string {
  return `${format === 'esm' ? 'export const ' : 'exports.'}builtPages = ${JSON.stringify(buildPages())};\n`;
}

export function embedPages(format: 'esm' | 'cjs'): void {
  writeFileSync(join(root, 'dist', format, 'console/built-pages.js'), builtPagesModule(format));
}

function bundle(entry: string): string {
  const { outputFiles } = buildSync({
    absWorkingDir: root,
    entryPoints: [`src/console/pages/${entry}`],
    // Stated here, because esbuild ignores a tsconfig.json below node_modules, where a git install may be built.
    jsx: 'automatic',
    jsxImportSource: 'preact',
    bundle: true,
    minify: true,
    legalComments: 'none',
    write: false,
    // The first versions with light-dark() in CSS.
    target: ['chrome123', 'firefox120', 'safari17.5'],
  });
  return outputFiles[0]!.text;
}
