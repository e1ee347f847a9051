import { existsSync } from 'node:fs';
import { posix } from 'node:path';
import { InvalidArgumentError, Option } from 'commander';
import { readNestCliFile } from './nest-project.js';

export const DEFAULT_FILE = 'rabbit.yaml';

/** The file to read without `--file`: `rabbit.yaml` in the working directory, or else where `warren init` writes it. */
export function findDefaultFile(): string {
  if (existsSync(DEFAULT_FILE)) return DEFAULT_FILE;
  const sourceRoot = readNestCliFile()?.settings.sourceRoot;
  const inSources = posix.join(sourceRoot ?? '.', DEFAULT_FILE);
  return existsSync(inSources) ? inSources : DEFAULT_FILE;
}

export function fileOption(): Option {
  const description = `the file of forRoot; repeat it to merge overrides (default: ${DEFAULT_FILE}, here or in Nest's source root)`;
  return new Option('-f, --file <path>', description).argParser(
    (path, earlier: readonly string[] | undefined = []) => [...earlier, checkPath(path)],
  );
}

export function featureOption(): Option {
  const description = 'the file of a forFeature, or its files separated by commas; can be repeated';
  return new Option('--feature <path>', description).argParser(
    (text, earlier: readonly (readonly string[])[] | undefined = []) => [
      ...earlier,
      existsSync(text) ? [text] : text.split(',').map(checkPath),
    ],
  );
}

function checkPath(path: string): string {
  if (path === '') throw new InvalidArgumentError('Expected the path of a file.');
  return path;
}
