import { cp, mkdir, readFile, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Script } from 'node:vm';
import { afterAll, describe, expect, it } from 'vitest';
import { temporaryFolder } from '../../../tools/cleanup-on-exit.js';
import { observe, startApp, testConfig, unique } from '../../support/index.js';
import { launch, repositoryRoot, scratchFolder, succeed } from '../../support/processes.js';
import { testVhost } from '../../support/test-vhost.js';
import { gitUrl, packInto, runApp } from './installed-app.js';
import { installBesideOldDriver, INSTALLERS } from './old-driver-app.js';
import { buildWithWebpack } from './webpack-build.js';
import { npmWithoutShell } from './without-shell.js';

const folder = await temporaryFolder('tarball');
afterAll(() => folder.remove());
let packed: Promise<string> | undefined;
const tarball = () => (packed ??= packInto(folder.path));

/** Also bundles the app, because that needs no second install here. */
async function runNest11App() {
  const { app, files } = await runApp(await tarball(), 11, 'commonjs', {
    '@nestjs/cli': '^11',
    'ts-loader': '^9',
    typescript: '^5.9',
  });
  const [server, { url }] = [await buildWithWebpack(app), await testVhost()];
  expect(await succeed(['node', 'main.js'], server, { RABBITMQ_URL: url })).toContain('handled: bundled');
  return files;
}

it(
  'runs in a Nest 12 ESM app from git, and in a Nest 11 CommonJS app and its webpack bundle from a tarball',
  { timeout: 1_200_000 },
  async () => {
    const [{ files: fromGit }, files] = await Promise.all([
      gitUrl().then((source) => runApp(source, 12, 'module')),
      runNest11App(),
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

it('sets a clone up without a shell, and only once', async () => {
  const clone = await scratchFolder();
  const { scripts } = JSON.parse(await readFile(join(repositoryRoot, 'package.json'), 'utf8'));
  const manifest = { scripts: { setup: scripts.setup }, devDependencies: { tool: 'file:tool' } };
  await cp(join(repositoryRoot, 'tools/setup.js'), join(clone, 'tools/setup.js'));
  await writeFile(join(clone, 'package.json'), JSON.stringify({ type: 'module', ...manifest }));
  await mkdir(join(clone, 'tool'));
  await writeFile(join(clone, 'tool/package.json'), '{ "name": "tool" }');
  const offline = ['--offline', '--no-audit'];
  await succeed(['npm', 'install', '--package-lock-only', ...offline], clone);

  await npmWithoutShell(['run', 'setup', ...offline], clone);

  expect(await readFile(join(clone, 'node_modules/tool/package.json'), 'utf8')).toContain('tool');
  // Without the lock file, a second install would fail.
  await rm(join(clone, 'package-lock.json'));
  await npmWithoutShell(['run', 'setup', ...offline], clone);
});

describe('beside amqplib 0.10', { timeout: 600_000 }, () => {
  const config = { queues: { jobs: { prefetch: 1 } } };
  const env = () => ({ CONFIG: JSON.stringify(testConfig(config)) });

  it.each(Object.keys(INSTALLERS) as (keyof typeof INSTALLERS)[])(
    'runs the command, and handles a header nested 8,000 deep, installed by %s',
    async (installer) => {
      const { app, warren, switchToPlugAndPlay } = await installBesideOldDriver(await tarball(), installer);
      expect(await readFile(join(app, 'node_modules/amqplib/package.json'), 'utf8')).toContain('"0.10.9"');
      await startApp({ config });
      const broker = await observe();
      let deep: unknown[] = [];
      for (let depth = 1; depth < 8000; depth++) deep = [deep];

      const checkPrograms = async (run: (program: string) => Promise<string>) => {
        for (const program of ['esm.mjs', 'cjs.cjs']) {
          await broker.send(unique('jobs'), 'deep', { headers: { deep } });
          await broker.send(unique('jobs'), 'last');
          expect(await run(program)).toContain('handled: ["deep","last"]');
        }
      };
      await writeFile(join(app, 'rabbit.yaml'), 'queues: { jobs: { prefetch: "${PREFETCH}" } }');
      await writeFile(join(app, '.env'), 'PREFETCH=1');
      const check = ['check', '--env-file', '.env'];

      await checkPrograms((program) => succeed(['node', program], app, env()));
      expect(await warren(...check)).toContain('ok rabbit.yaml');

      if (installer !== 'Yarn 4') return;
      // Plug'n'Play has no node_modules, and refuses any import that package.json does not declare.
      const yarn = await switchToPlugAndPlay();
      await checkPrograms((program) => yarn(['node', program], env()));
      expect(await yarn(['run', 'warren', ...check])).toContain('ok rabbit.yaml');
    },
  );

  it('fails start-up when the app forces that version on the package', async () => {
    const { app } = await installBesideOldDriver(await tarball(), 'npm', {
      overrides: { amqplib: '0.10.9' },
    });
    await startApp({ config });

    const { code, output } = await launch(['node', 'esm.mjs'], app, env()).ended;

    expect(output).toContain("Remove amqplib from the app's overrides");
    expect(code).toBe(1);
  });
});
