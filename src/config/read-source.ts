import { resolve } from 'node:path';
import { isPlainObject } from '../message/header-table.js';
import { merge } from './merge.js';
import { escape, type Problems } from './problems.js';
import { propertiesDocuments } from './spring/properties-file.js';
import { fromSpring, hasSpringKeys, isSpringDocument } from './spring/convert.js';
import { readTextFile } from './text-file.js';
import { filterKeys, fromData, isEmpty, section, type ConfigNode } from './config-node.js';
import { type Environment, VariableExpander } from './env-variables.js';
import { yamlDocuments } from './yaml-file.js';

/** Which keys a source may contain: all of them (`root`), or only exchanges and queues (`topology`). */
export type Scope = 'root' | 'topology';

interface Source {
  readonly file?: unknown;
  readonly config?: unknown;
}

/** The documents of one file that is not empty. */
type Documents = readonly [ConfigNode, ...ConfigNode[]];

/** Merges a source's files in order, and then its `config` object. Returns undefined if any is unreadable. */
export function readSource(
  source: Source,
  scope: Scope,
  env: Environment,
  problems: Problems,
): ConfigNode | undefined {
  const { file, config } = source;
  const paths = file === undefined ? [] : validatePaths(file, problems);
  if (!paths) return undefined;
  if (config !== undefined && !isPlainObject(config)) {
    problems.add({ path: ['config'] }, 'this is not an object; pass an object with the YAML keys');
    return undefined;
  }
  const files = paths.map((path) => readDocuments(path, problems));
  if (!allPresent(files)) return undefined;
  const filled = files.filter((documents): documents is Documents => documents.length > 0);
  const trees = convertFiles(filled, scope, env, problems);
  if (!allPresent(trees)) return undefined;
  const at = paths[0] === undefined ? undefined : { file: paths[0], line: 1, column: 1 };
  const base = trees.length > 0 ? trees : [section({ path: [], at }, [])];
  return [...base, fromData(config ?? {})].reduce((merged, override) => merge(merged, override));
}

function validatePaths(file: unknown, problems: Problems): string[] | undefined {
  const validate = (value: unknown, path: PropertyKey[]): string | undefined => {
    if (typeof value === 'string' && value !== '') return value;
    problems.add({ path }, 'this is not a path; give the path of a YAML file');
    return undefined;
  };
  const paths =
    Array.isArray(file) && file.length > 0
      ? Array.from(file, (item, index) => validate(item, ['file', index]))
      : [validate(file, ['file'])];
  return allPresent(paths) ? paths : undefined;
}

function readDocuments(file: string, problems: Problems): readonly ConfigNode[] | undefined {
  const read = readTextFile(file);
  if ('failure' in read) {
    problems.add({ path: [] }, `${escape(resolve(file))} ${read.failure}`);
    return undefined;
  }
  const parse = /\.properties$/i.test(file) ? propertiesDocuments : yamlDocuments;
  const documents = parse(file, read.text, problems)?.filter((document) => !isEmpty(document));
  const notSection = documents?.find(({ kind }) => kind !== 'section');
  if (!notSection) return documents;
  problems.add(
    notSection,
    'the file does not contain keys and values; write "key: value", with a space after the colon',
  );
  return undefined;
}

/**
 * Returns the trees to merge. Spring files are converted together, as Spring reads its profile files: converted alone,
 * a file that sets only the password would replace the host with Spring's default, localhost.
 */
function convertFiles(
  files: readonly Documents[],
  scope: Scope,
  env: Environment,
  problems: Problems,
): (ConfigNode | undefined)[] {
  const usesSpring = files.flat().some(isSpringDocument);
  const isSpring = (documents: Documents): boolean => usesSpring && documents.some(hasSpringKeys);
  const springFiles = files.filter(isSpring);
  const misplaced = files.slice(springFiles.length).find(isSpring);
  if (misplaced) {
    problems.addInFile(misplaced[0].at, "a Spring file cannot override this module's format; list it first");
    return [undefined];
  }
  return [
    ...(usesSpring ? [fromSpring(springFiles.flat(), scope === 'root', env, problems)] : []),
    ...files.slice(springFiles.length).map((documents) => convertOwnFormat(documents, env, problems)),
  ];
}

function convertOwnFormat(
  [first, second]: Documents,
  env: Environment,
  problems: Problems,
): ConfigNode | undefined {
  if (second) {
    problems.add(second, 'only a Spring file may have a second document; remove the "---"');
    return undefined;
  }
  return new VariableExpander(env).replaceIn(filterKeys(first, (key) => !key.startsWith('x-')));
}

function allPresent<T>(items: (T | undefined)[]): items is T[] {
  return !items.includes(undefined);
}
