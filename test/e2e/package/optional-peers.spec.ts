import { mkdir, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { build } from 'esbuild';
import { expect, it } from 'vitest';
import { repositoryRoot, scratchFolder, succeed } from '../../support/processes.js';

const PROGRAM = `
  const { classValidator } = require('./entry.js');
  try {
    classValidator(class {});
  } catch ({ code, message }) {
    console.log(code, message);
  }
`;

it('says which package classValidator lacks, and how to install it', async () => {
  const app = await scratchFolder();
  const entryPoints = [join(repositoryRoot, 'src/class-validator/index.ts')];
  await build({
    entryPoints,
    bundle: true,
    platform: 'node',
    packages: 'external',
    outfile: join(app, 'entry.js'),
  });
  await writeFile(join(app, 'main.js'), PROGRAM);
  await mkdir(join(app, 'node_modules'));
  const install = (name: string) =>
    symlink(join(repositoryRoot, 'node_modules', name), join(app, 'node_modules', name));

  for (const name of ['class-validator', 'class-transformer']) {
    expect(await succeed(['node', 'main.js'], app, { NODE_PATH: undefined })).toContain(
      `INVALID_CONFIG classValidator needs the package ${name}, which is not installed. Run: npm install`,
    );
    await install(name);
  }
});
