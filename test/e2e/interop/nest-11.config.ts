// Runs the tests that depend on Nest's internals against the Nest version installed in the folder NEST_FOLDER.
import { join } from 'node:path';
import { defineConfig } from 'vitest/config';
import base from '../../../vitest.config.js';

const nest = join(process.env.NEST_FOLDER!, 'node_modules/@nestjs');

export default defineConfig({
  root: join(import.meta.dirname, '../../..'),
  oxc: base.oxc,
  resolve: { alias: [...(base.resolve!.alias as []), { find: /^@nestjs(?=\/)/, replacement: nest }] },
  test: {
    ...base.test,
    projects: undefined,
    include: [
      'test/{integration/microservice,unit/nest}/*.spec.ts',
      'test/integration/nest/{discovery,enhancers,handler-classes,lifecycle,pipes}.spec.ts',
      'test/e2e/interop/nest-transport.spec.ts',
    ],
    globalSetup: 'test/support/global-setup.ts',
    setupFiles: ['test/support/each-test.ts', 'test/e2e/interop/nest-11.setup.ts'],
    maxWorkers: 2,
  },
});
