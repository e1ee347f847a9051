import { existsSync, readFileSync } from 'node:fs';
import { buildSync } from 'esbuild';

const EMBEDDED = ['amqp-connection-manager', 'promise-breaker'];

function noticeOf(name: string): string {
  const folder = `node_modules/${name}`;
  const manifest: unknown = JSON.parse(readFileSync(`${folder}/package.json`, 'utf8'));
  const { version, author, license } = manifest as Record<string, unknown>;
  const text = existsSync(`${folder}/LICENSE`) ? readFileSync(`${folder}/LICENSE`, 'utf8') : '';
  return `/*! ${name} ${JSON.stringify({ version, author, license })}\n${text}*/`;
}

/**
 * Copies amqp-connection-manager into dist, where it imports this package's own amqplib. `bundleDependencies` would not
 * do, since pnpm deletes node_modules before it packs a dependency from git.
 */
export function embedConnectionManager(): void {
  for (const format of ['esm', 'cjs'] as const) {
    buildSync({
      entryPoints: ['src/amqp/connection-manager.ts'],
      outfile: `dist/${format}/amqp/connection-manager.js`,
      bundle: true,
      external: ['amqplib'],
      platform: 'node',
      format,
      target: 'node20',
      // promise-breaker prefers AMD's `define`. An app's webpack build provides one, and its exports would then be lost.
      define: { define: 'undefined' },
      banner: { js: EMBEDDED.map(noticeOf).join('\n') },
      // Otherwise the paths in the bundle's comments would depend on the real location of node_modules.
      preserveSymlinks: true,
    });
  }
}
