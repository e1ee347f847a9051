import { execFile } from 'node:child_process';
import { copyFile, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { promisify } from 'node:util';
import type { TestProject } from 'vitest/node';
import { startBroker } from '../../../tools/broker/launcher.js';
import { temporaryFolder } from '../../../tools/tether.js';

declare module 'vitest' {
  interface ProvidedContext {
    managementUrl: string;
    warrenScript: string;
  }
}

const checkout = join(import.meta.dirname, '../../..');

/** Builds the command once, outside the checkout, and provides a broker with the management plugin. */
export default async function setup(project: TestProject) {
  const folder = await temporaryFolder('cli');
  const [broker] = await Promise.all([provideManagedBroker(), build(folder.path)]);
  project.provide('brokerUrl', broker.url);
  project.provide('managementUrl', broker.managementUrl);
  project.provide('warrenScript', join(folder.path, 'dist/esm/cli/main.js'));
  return async () => {
    await Promise.all([broker.stop(), folder.remove()]);
  };
}

async function provideManagedBroker() {
  const { RABBITMQ_URL: url, RABBITMQ_MANAGEMENT_URL: managementUrl } = process.env;
  return url && managementUrl
    ? { url, managementUrl, stop: async () => {} }
    : startBroker({ management: true });
}

async function build(folder: string) {
  await copyFile(join(checkout, 'package.json'), join(folder, 'package.json'));
  await symlink(join(checkout, 'node_modules'), join(folder, 'node_modules'));
  const tsconfig = {
    extends: join(checkout, 'tsconfig.build.json'),
    compilerOptions: { outDir: 'dist/esm', declaration: false, noResolve: true, types: [] },
  };
  await writeFile(join(folder, 'tsconfig.json'), JSON.stringify(tsconfig));
  await promisify(execFile)(process.execPath, [
    join(checkout, 'node_modules/typescript/bin/tsc'),
    '-p',
    folder,
  ]);
}
