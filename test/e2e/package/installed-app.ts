import { cp, readdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { expect } from 'vitest';
import { shopOptions } from '../../../tools/demo/shop-options.js';
import { QUICK_PGLITE } from '../../../tools/sample/node-flags.js';
import { brokerUrl } from '../../support/broker-url.js';
import { unique } from '../../support/names.js';
import {
  repositoryRoot,
  copyWorkTree,
  linkNodeModules,
  scratchFolder,
  succeed,
} from '../../support/processes.js';
import { QUICK_NPM } from './old-driver-app.js';
import { npmWithoutShell } from './without-shell.js';

const PROGRAM = 'test/e2e/package/coupon-flow.ts';
const JEST_SUITE = 'test/e2e/package/jest-suite.ts';
const PACKAGE = 'node_modules/nestjs-warren';

/** Builds and packs a copy of the repository in `folder`, and returns the tarball's path. */
export async function packInto(folder: string) {
  await copyWorkTree(folder);
  await linkNodeModules(folder);
  await npmWithoutShell(['pack'], folder);
  return join(
    folder,
    (await readdir(folder)).find((name) => name.endsWith('.tgz'))!,
  );
}

/** Commits a copy of the work tree to a new git repository, and returns its URL for npm. */
export async function gitUrl() {
  const repository = await scratchFolder();
  await copyWorkTree(repository);
  const settings = ['user.name=test', 'user.email=test@example.com', 'commit.gpgsign=false'];
  const git = ['git', ...settings.flatMap((setting) => ['-c', setting])];
  for (const args of [['init'], ['add', '.'], ['commit', '--no-verify', '-m', 'The work tree']]) {
    await succeed([...git, ...args], repository);
  }
  return `git+${pathToFileURL(repository).href}`;
}

/**
 * Installs the package into a new app, compiles the app against the published types, and runs it. Returns the app's
 * folder and the package's files. `more` are further dependencies.
 */
export async function runApp(source: string, nest: number, type: 'module' | 'commonjs', more = {}) {
  const app = await scratchFolder();
  const manifest = await readJson(repositoryRoot, 'package.json');
  const asHere = [
    '@electric-sql/pglite',
    '@types/node',
    '@types/pg',
    'class-transformer',
    'class-validator',
    'pg',
    'reflect-metadata',
    'rxjs',
    'zod',
  ];
  const dependencies = Object.fromEntries([
    ['nestjs-warren', source],
    // Every library's types are checked, and PGlite's refer to these.
    ['@types/emscripten', '^1.41.1'],
    ...['common', 'core', 'microservices', 'platform-express', 'testing'].map((name) => [
      `@nestjs/${name}`,
      `^${nest}`,
    ]),
    ...asHere.map((name) => [name, manifest.devDependencies[name] ?? manifest.dependencies[name]]),
  ]);
  const compilerOptions = {
    target: 'ES2023',
    // Unlike nodenext, node16 refuses to let CommonJS import the types of an ES module.
    module: 'node16',
    types: ['node', 'emscripten'],
    rootDir: '.',
    outDir: 'dist',
    strict: true,
    experimentalDecorators: true,
    emitDecoratorMetadata: true,
  };
  await writeFile(
    join(app, 'package.json'),
    JSON.stringify({ type, dependencies: { ...dependencies, ...more } }),
  );
  await writeFile(
    join(app, 'tsconfig.json'),
    JSON.stringify({ compilerOptions, files: [PROGRAM, JEST_SUITE] }),
  );
  for (const path of [
    PROGRAM,
    JEST_SUITE,
    'sample-app/src',
    'sample-app/rabbit.yaml',
    'tools/broker/declarations.ts',
  ]) {
    await cp(join(repositoryRoot, path), join(app, path), { recursive: true });
  }

  await succeed(['npm', 'install'], app, QUICK_NPM);
  await succeed([join(repositoryRoot, 'node_modules/.bin/tsc')], app);
  const CONFIG = JSON.stringify(shopOptions(brokerUrl, unique(type), 100).config);
  const output = await succeed(['node', QUICK_PGLITE, join('dist', PROGRAM.replace(/ts$/, 'js'))], app, {
    CONFIG,
  });

  expect((await readJson(app, 'node_modules/@nestjs/core/package.json')).version).toMatch(
    new RegExp(`^${nest}\\.`),
  );
  expect(output).toContain(
    `outcome: ${JSON.stringify({ format: type, paid: 'used', unpaid: 'available', attempts: 3, unknown: 404 })}`,
  );
  expect(await runJest(app, type)).toMatch(/Tests: +2 passed, 2 total/);
  // With --no, npx runs the installed command and never downloads one.
  const warren = (...args: string[]) => succeed(['npx', '--no', '--', 'warren', ...args], app);
  expect(await warren('--version')).toContain(manifest.version);
  expect(await warren('graph', '--file', 'sample-app/rabbit.yaml')).toContain('flowchart');
  return { app, files: await filesIn(join(app, PACKAGE)) };
}

/** Runs the compiled suite twice: on real timers, and on Jest's fake ones. */
function runJest(app: string, type: 'module' | 'commonjs') {
  const projects = [false, true].map((enableGlobally) => ({
    displayName: enableGlobally ? 'fake timers' : 'real timers',
    rootDir: app,
    testMatch: [join(app, 'dist', JEST_SUITE.replace(/ts$/, 'js'))],
    transform: {},
    fakeTimers: { enableGlobally },
  }));
  const config = JSON.stringify({ projects, testTimeout: 60_000 });
  const jest = [
    join(repositoryRoot, 'node_modules/jest/bin/jest.js'),
    '--runInBand',
    '--no-cache',
    '--config',
    config,
  ];
  return succeed(['node', ...(type === 'module' ? ['--experimental-vm-modules'] : []), ...jest], app);
}

async function readJson(...path: string[]) {
  return JSON.parse(await readFile(join(...path), 'utf8'));
}

async function filesIn(folder: string) {
  const files: Record<string, string> = {};
  for (const entry of await readdir(folder, { recursive: true, withFileTypes: true })) {
    const path = join(entry.parentPath, entry.name);
    const name = path.slice(folder.length + 1);
    if (entry.isFile() && !name.startsWith('node_modules/')) files[name] = await readFile(path, 'utf8');
  }
  return files;
}
