import { copyFile } from 'node:fs/promises';
import { join } from 'node:path';
import { build, type Plugin } from 'esbuild';
import type { TestProject } from 'vitest/node';
import { startBroker } from '../../tools/broker/launcher.js';
import { temporaryFolder } from '../../tools/cleanup-on-exit.js';
import { BUILT_PAGES_SOURCE, builtPagesModule } from '../../tools/console/build-pages.js';

declare module 'vitest' {
  interface ProvidedContext {
    managementUrl: string;
    warrenScript: string;
  }
}

const checkout = join(import.meta.dirname, '../..');

/** Bundles the `warren` command, and provides a broker with the management plugin. */
export default async function setup(project: TestProject) {
  const folder = await temporaryFolder('cli');
  const [broker, script] = await Promise.all([provideManagedBroker(), bundle(folder.path)]);
  project.provide('brokerUrl', broker.url);
  project.provide('managementUrl', broker.managementUrl);
  project.provide('warrenScript', script);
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

/**
 * A bundle with its dependencies starts twice as fast. The tests in `test/e2e/package` run the command as
 * published.
 */
async function bundle(folder: string) {
  const outfile = join(folder, 'warren.cjs');
  await copyFile(join(checkout, 'package.json'), join(folder, 'package.json'));
  const pages: Plugin = {
    name: 'console-pages',
    setup: (bundler) =>
      bundler.onLoad({ filter: BUILT_PAGES_SOURCE }, () => ({ contents: builtPagesModule() })),
  };
  await build({
    entryPoints: [join(checkout, 'src/cli/main.ts')],
    outfile,
    bundle: true,
    platform: 'node',
    plugins: [pages],
  });
  return outfile;
}
