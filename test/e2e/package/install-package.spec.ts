import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Script } from 'node:vm';
import { afterAll, describe, expect, it } from 'vitest';
import { temporaryFolder } from '../../../tools/cleanup-on-exit.js';
import { observe, startApp, testConfig, unique } from '../../support/index.js';
import { launch, succeed } from '../../support/processes.js';
import { gitUrl, packInto, runApp } from './installed-app.js';
import { installBesideOldDriver, INSTALLERS } from './old-driver-app.js';

const folder = await temporaryFolder('tarball');
afterAll(() => folder.remove());
let packed: Promise<string> | undefined;
const tarball = () => (packed ??= packInto(folder.path));

it(
  'runs the coupon flow in a Nest 12 ESM app from git, and in a Nest 11 CommonJS app from a tarball',
  { timeout: 1_200_000 },
  async () => {
    const [fromGit, files] = await Promise.all([
      gitUrl().then((source) => runApp(source, 12, 'module')),
      tarball().then((source) => runApp(source, 11, 'commonjs')),
    ]);

    // The git and tarball installs must be identical, so the remaining tests need only the tarball.
    expect(fromGit).toEqual(files);
    expect(Object.keys(files)).toContain('LICENSE');
    const shipped = /^(dist\/|(package\.json|LICENSE|README\.md|schema\.json)$)/;
    expect(Object.keys(files).filter((name) => !shipped.test(name))).toEqual([]);
    // The app loads only some entry points, so parse every CommonJS file: tsc would leave an `import.meta` in it
    // unchanged.
    const commonJs = Object.keys(files).filter((name) => /^dist\/cjs\/.*\.js$/.test(name));
    expect(commonJs).toContain('dist/cjs/otel/index.js');
    for (const filename of commonJs) expect(() => new Script(files[filename]!), filename).not.toThrow();
  },
);

describe('beside amqplib 0.10', { timeout: 600_000 }, () => {
  const config = { queues: { jobs: { prefetch: 1 } } };
  const env = () => ({ CONFIG: JSON.stringify(testConfig(config)) });

  it.each(Object.keys(INSTALLERS) as (keyof typeof INSTALLERS)[])(
    'handles a header nested 8,000 deep, installed by %s',
    async (installer) => {
      const app = await installBesideOldDriver(await tarball(), installer);
      expect(await readFile(join(app, 'node_modules/amqplib/package.json'), 'utf8')).toContain('"0.10.9"');
      await startApp({ config });
      const broker = await observe();
      let deep: unknown[] = [];
      for (let depth = 1; depth < 8000; depth++) deep = [deep];

      for (const program of ['esm.mjs', 'cjs.cjs']) {
        await broker.send(unique('jobs'), 'deep', { headers: { deep } });
        await broker.send(unique('jobs'), 'last');

        expect(await succeed(['node', program], app, env())).toContain('handled: ["deep","last"]');
      }
    },
  );

  it('fails start-up when the app forces that version on the package', async () => {
    const app = await installBesideOldDriver(await tarball(), 'npm', { overrides: { amqplib: '0.10.9' } });
    await startApp({ config });

    const { code, output } = await launch(['node', 'esm.mjs'], app, env()).ended;

    expect(output).toContain("Remove amqplib from the app's overrides");
    expect(code).toBe(1);
  });
});
