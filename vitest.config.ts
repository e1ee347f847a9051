import { join } from 'node:path';
import { defineConfig, type TestProjectInlineConfiguration, type TestUserConfig } from 'vitest/config';
import { BaseSequencer, type TestSpecification } from 'vitest/node';
import { BUILT_PAGES_SOURCE, builtPagesModule } from './tools/console/build-pages.js';
import { QUICK_PGLITE } from './tools/sample/node-flags.js';

const src = join(import.meta.dirname, 'src');

/** Each folder of `test` is one suite. */
function suite(name: string, options: TestUserConfig = {}): TestProjectInlineConfiguration {
  return { extends: true, test: { name, include: [`test/${name}/**/*.spec.ts`], ...options } };
}

const onBroker = { globalSetup: 'test/support/global-setup.ts', setupFiles: 'test/support/each-test.ts' };

/** Without timings from an earlier run, Vitest starts small files last. These are small but slow, so they go first. */
const SLOW_FILES =
  /\/(broker-boot|burst|chaos|cluster|commands|install-\w+|limits|memory|nest-11|rabbitmq|large-queues|tutorial)\.spec\.ts$/;

class SlowFilesFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const rank = ({ moduleId }: TestSpecification): number => (SLOW_FILES.test(moduleId) ? 0 : 1);
    return (await super.sort(files)).toSorted((a, b) => rank(a) - rank(b));
  }
}

export default defineConfig({
  oxc: { include: /\.[cm]?ts$/, decorator: { legacy: true, emitDecoratorMetadata: true } },
  plugins: [
    { name: 'console-pages', load: (id) => (BUILT_PAGES_SOURCE.test(id) ? builtPagesModule() : null) },
  ],
  resolve: {
    alias: [
      { find: /^nestjs-warren$/, replacement: `${src}/index.ts` },
      { find: /^nestjs-warren\/([\w-]+)$/, replacement: `${src}/$1/index.ts` },
    ],
  },
  test: {
    // Broker tests mostly wait, so more files run at once than there are cores.
    maxWorkers: 4,
    // Importing Nest and the source again for each file would take longer than most files' tests.
    isolate: false,
    restoreMocks: true,
    sequence: { sequencer: SlowFilesFirst },
    testTimeout: 60_000,
    hookTimeout: 60_000,
    expect: { poll: { timeout: 20_000, interval: 25 } },
    coverage: {
      include: ['src/**/*.ts'],
      exclude: ['src/console/pages'],
      reporter: ['text-summary', 'html'],
    },
    projects: [
      suite('unit'),
      suite('integration', onBroker),
      suite('faults', { ...onBroker, testTimeout: 180_000 }),
      suite('e2e', { ...onBroker, globalSetup: 'test/e2e/global-setup.ts', execArgv: [QUICK_PGLITE] }),
      suite('generated', { globalSetup: 'test/generated/global-setup.ts', testTimeout: 900_000 }),
    ],
  },
});
