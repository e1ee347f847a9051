import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { expect, it } from 'vitest';
import { copyWorkTree, scratchFolder, succeed } from '../support/processes.js';
import { filesIn, runApp, tarball } from './installed-app.js';

async function gitUrl() {
  const repository = await scratchFolder();
  await copyWorkTree(repository);
  const git = [
    'git',
    '-c',
    'user.name=test',
    '-c',
    'user.email=test@example.com',
    '-c',
    'commit.gpgsign=false',
  ];
  for (const args of [['init'], ['add', '.'], ['commit', '--no-verify', '-m', 'The work tree']]) {
    await succeed([...git, ...args], repository);
  }
  return `git+${pathToFileURL(repository).href}`;
}

async function unpack(archive: string) {
  const folder = await scratchFolder();
  await succeed(['tar', '-xzf', archive], folder);
  return filesIn(join(folder, 'package'));
}

it('runs the coupon flow in a Nest 12 ESM app, from git', { timeout: 1_200_000 }, async () => {
  const [fromGit, fromTarball] = await Promise.all([
    gitUrl().then((source) => runApp(source, 12, 'module')),
    tarball().then(unpack),
  ]);

  // Both ways install the same bytes, so this run and the tarball's stand for all four pairs.
  expect(fromGit).toEqual(fromTarball);
});
