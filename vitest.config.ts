import { join } from 'node:path';
import { defineConfig } from 'vitest/config';

const src = join(import.meta.dirname, 'src');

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
    testTimeout: 60_000,
    hookTimeout: 60_000,
    expect: { poll: { timeout: 20_000, interval: 25 } },
    projects: [
      { extends: true, test: { name: 'unit', include: ['test/unit/**/*.spec.ts'] } },
      {
        extends: true,
        test: {
          name: 'broker',
          include: ['test/**/*.spec.ts'],
          exclude: ['test/unit/**', 'test/faults/**'],
          globalSetup: 'test/support/global-setup.ts',
          setupFiles: 'test/support/each-test.ts',
        },
      },
    ],
  },
});
