import { execFile } from 'node:child_process';
import { writeFile } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { fromPrisma } from 'nestjs-warren/outbox';
import { afterAll, beforeAll, onTestFinished } from 'vitest';
import { temporaryFolder, type TemporaryFolder } from '../../../tools/cleanup-on-exit.js';
import type { OpenLibrary } from './libraries.js';

const run = promisify(execFile);

const VERSION = process.env.PRISMA_VERSION ?? '7.10.1';

const SCHEMA = `
generator client {
  provider   = "prisma-client-js"
  engineType = "client"
  output     = "client"
}

datasource db {
  provider = "postgresql"
  ${VERSION.startsWith('6.') ? 'url = env("DATABASE_URL")' : ''}
}

model orders {
  id String @id
}`;

/**
 * Installs Prisma for one test file, and generates its client. It is not a dev dependency, because it takes 300 MB, and
 * its install script would download a program whenever someone installs this package from git.
 */
export function usePrisma() {
  let folder: TemporaryFolder;
  const clientPath = () => join(folder.path, 'client/index.js');

  beforeAll(async () => {
    folder = await temporaryFolder('prisma');
    const cwd = folder.path;
    await writeFile(join(cwd, 'package.json'), '{}');
    await writeFile(join(cwd, 'schema.prisma'), SCHEMA);
    const packages = ['prisma', '@prisma/client', '@prisma/adapter-pg'].map((name) => `${name}@${VERSION}`);
    const flags = ['--ignore-scripts', '--legacy-peer-deps', '--prefer-offline', '--no-audit', '--no-fund'];
    await run('npm', ['install', '--prefix', cwd, ...flags, ...packages], { cwd });
    // `generate` does not run the migration engine, but downloads it unless this variable names an existing file.
    const env = { ...process.env, PRISMA_SCHEMA_ENGINE_BINARY: process.execPath, CHECKPOINT_DISABLE: '1' };
    await run(process.execPath, ['node_modules/prisma/build/index.js', 'generate'], { cwd, env });
  }, 600_000);
  afterAll(() => folder.remove());

  const open: OpenLibrary = async ({ pool, schema }) => {
    const require = createRequire(clientPath());
    const { PrismaClient } = require(clientPath());
    const { PrismaPg } = require('@prisma/adapter-pg');
    const client = new PrismaClient({ adapter: new PrismaPg(pool.options, { schema }) });
    onTestFinished(() => client.$disconnect());
    return {
      client,
      adapt: fromPrisma,
      transaction: (work) =>
        client.$transaction(
          (bare) => work({ tx: fromPrisma(bare), bare, save: (id) => bare.orders.create({ data: { id } }) }),
          { maxWait: 60_000, timeout: 60_000 },
        ),
    };
  };
  return { open, clientPath };
}
