import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { transformSync } from 'esbuild';
import { repositoryRoot, scratchFolder, succeed } from '../../support/processes.js';

const npx = (name: string, ...command: string[]) => ['npx', '--yes', '--package', name, '--', ...command];

export const INSTALLERS = {
  npm: ['npm', 'install'],
  pnpm: npx('pnpm@10.34.10', 'pnpm', 'install', '--store-dir', '.cache'),
  'Yarn 1': npx('yarn@1.22.22', 'yarn', 'install', '--cache-folder', '.cache'),
  'Yarn 4': npx('@yarnpkg/cli-dist@4.19.0', 'yarn', 'install'),
};

/** These options are environment variables so that they also apply to the install that npm runs inside a git clone. */
export const QUICK_NPM = { npm_config_prefer_offline: 'true', npm_config_audit: 'false' };

/** Installs the package into an app that has amqplib 0.10, with `consumer.ts` as `esm.mjs` and `cjs.cjs`. */
export async function installBesideOldDriver(archive: string, installer: keyof typeof INSTALLERS, more = {}) {
  const app = await scratchFolder();
  const dependencies = {
    'nestjs-warren': `file:${archive}`,
    amqplib: '0.10.9',
    'amqp-connection-manager': '5.0.0',
    '@nestjs/common': '^11',
    '@nestjs/core': '^11',
    '@nestjs/microservices': '^11',
    'reflect-metadata': '^0.2',
    rxjs: '^7',
  };
  await writeFile(join(app, 'package.json'), JSON.stringify({ private: true, dependencies, ...more }));
  const source = await readFile(join(import.meta.dirname, 'consumer.ts'), 'utf8');
  await writeFile(join(app, 'esm.mjs'), transformSync(source, { loader: 'ts', format: 'esm' }).code);
  await writeFile(join(app, 'cjs.cjs'), transformSync(source, { loader: 'ts', format: 'cjs' }).code);

  // Yarn has a different default registry, so it is given npm's.
  const registry = (await succeed(['npm', 'config', 'get', 'registry', '--silent'], repositoryRoot)).trim();
  const yarn = {
    'Yarn 1': { YARN_REGISTRY: registry },
    'Yarn 4': {
      YARN_NPM_REGISTRY_SERVER: registry.replace(/\/$/, ''),
      YARN_NODE_LINKER: 'node-modules',
      YARN_GLOBAL_FOLDER: join(app, '.cache'),
      YARN_ENABLE_IMMUTABLE_INSTALLS: 'false',
      YARN_ENABLE_TELEMETRY: 'false',
    },
  }[installer as string];
  await succeed(INSTALLERS[installer], app, { ...QUICK_NPM, ...yarn });
  return app;
}
