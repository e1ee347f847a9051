import { readFile, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { transformSync } from 'esbuild';
import { repositoryRoot, scratchFolder, succeed } from '../../support/processes.js';

const npx = (name: string, ...command: string[]) => ['npx', '--yes', '--package', name, '--', ...command];

const PNPM = npx('pnpm@10.34.10', 'pnpm');
const YARN_1 = npx('yarn@1.22.22', 'yarn');
const YARN_4 = npx('@yarnpkg/cli-dist@4.19.0', 'yarn');

/** How each package manager installs, and how it runs an installed command. */
export const INSTALLERS = {
  npm: { install: ['npm', 'install'], run: ['npx', '--no', '--'] },
  pnpm: { install: [...PNPM, 'install', '--store-dir', '.cache'], run: [...PNPM, 'exec'] },
  'Yarn 1': { install: [...YARN_1, 'install', '--cache-folder', '.cache'], run: [...YARN_1, 'run'] },
  'Yarn 4': { install: [...YARN_4, 'install'], run: [...YARN_4, 'run'] },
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
  const env = { ...QUICK_NPM, ...yarn };
  const { install, run } = INSTALLERS[installer];
  await succeed(install, app, env);
  return {
    app,
    warren: (...args: string[]) => succeed([...run, 'warren', ...args], app, env),
    /** Changes a Yarn 4 app to Plug'n'Play, Yarn's default, and returns how to run a program in it. */
    switchToPlugAndPlay: async () => {
      const pnp = { ...env, YARN_NODE_LINKER: 'pnp' };
      await rm(join(app, 'node_modules'), { recursive: true });
      await succeed(install, app, pnp);
      return (args: string[], variables = {}) => succeed([...YARN_4, ...args], app, { ...pnp, ...variables });
    },
  };
}
