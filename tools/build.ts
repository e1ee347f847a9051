// Builds dist/esm and dist/cjs. npm runs this when it installs the package from git, which may be on Windows, so it
// starts no program other than Node.
import { spawnSync } from 'node:child_process';
import { cpSync, rmSync, writeFileSync } from 'node:fs';
import { embedPages } from './console/build-pages.js';
import { embedConnectionManager } from './embed-connection-manager.js';

function runScript(path: string, ...args: string[]): void {
  const { status, error } = spawnSync(process.execPath, [path, ...args], { stdio: 'inherit' });
  if (error) throw error;
  if (status !== 0) process.exit(status ?? 1);
}

runScript('node_modules/@nestjs/cli/bin/nest.js', 'build');

// Both formats have the same type declarations, so they are copied, and only the JavaScript is compiled again.
rmSync('dist/cjs', { recursive: true, force: true });
cpSync('dist/esm', 'dist/cjs', { recursive: true });
runScript(
  'node_modules/typescript/bin/tsc',
  '--project',
  'tsconfig.build.json',
  '--module',
  'commonjs',
  '--moduleResolution',
  'bundler',
  '--declaration',
  'false',
  '--outDir',
  'dist/cjs',
);
writeFileSync('dist/cjs/package.json', '{ "type": "commonjs" }\n');

embedConnectionManager();
embedPages('esm');
embedPages('cjs');
