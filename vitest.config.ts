import { join } from 'node:path';
import { defineConfig } from 'vitest/config';
import { BaseSequencer, type TestSpecification } from 'vitest/node';

const src = join(import.meta.dirname, 'src');

const unit = ['test/{unit,testing}/**/*.spec.ts'];
const faults = ['test/faults/**/*.spec.ts'];
const cli = ['test/cli/**/*.spec.ts'];
const generated = ['test/generated/**/*.spec.ts'];
/** Tests that build the package, or need more than a broker. */
const extras = ['test/{outbox,interop,package}/**/*.spec.ts', 'test/sample-app/commands.spec.ts'];

const onBroker = { globalSetup: 'test/support/global-setup.ts', setupFiles: 'test/support/each-test.ts' };

/** With no earlier run to go by, small files go last. These would then run on alone, and leave a core idle. */
const LONG =
  /\/(boot|burst|chaos|cluster|commands|install-\w+|limits|memory|nest-11|rabbitmq|volume)\.spec\.ts$/;

class LongFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const rank = ({ moduleId }: TestSpecification): number => (LONG.test(moduleId) ? 0 : 1);
    return (await super.sort(files)).toSorted((a, b) => rank(a) - rank(b));
  }
}

export default defineConfig({
  oxc: { decorator: { legacy: true, emitDecoratorMetadata: true } },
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
    sequence: { sequencer: LongFirst },
    testTimeout: 60_000,
    hookTimeout: 60_000,
    expect: { poll: { timeout: 20_000, interval: 25 } },
    projects: [
      { extends: true, test: { name: 'unit', include: unit } },
      {
        extends: true,
        test: {
          name: 'broker',
          include: ['test/**/*.spec.ts'],
          exclude: [...unit, ...cli, ...extras, ...faults, ...generated],
          ...onBroker,
        },
      },
      { extends: true, test: { name: 'cli', include: cli, globalSetup: 'test/cli/support/global-setup.ts' } },
      { extends: true, test: { name: 'extras', include: extras, ...onBroker } },
      { extends: true, test: { name: 'faults', include: faults, testTimeout: 180_000, ...onBroker } },
      {
        extends: true,
        test: {
          name: 'generated',
          include: generated,
          testTimeout: 900_000,
          globalSetup: 'test/generated/global-setup.ts',
        },
      },
    ],
  },
});
