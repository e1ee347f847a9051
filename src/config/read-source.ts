import { resolve } from 'node:path';
import { isPlainObject } from '../message/header-table.js';
import { merge } from './merge.js';
import { escape, type Problems } from './problems.js';
import { propertiesDocuments } from './spring/properties-file.js';
import { fromSpring, isSpringDocument } from './spring/convert.js';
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

/** Reads a source's file and merges its `config` object over it. Returns undefined if either is unreadable. */
export function readSource(
  source: Source,
  scope: Scope,
  env: Environment,
  problems: Problems,
): ConfigNode | undefined {
  const { file, config } = source;
  if (file !== undefined && (typeof file !== 'string' || file === '')) {
    problems.add({ path: ['file'] }, 'this is not a path; give the path of a YAML file');
    return undefined;
  }
  if (config !== undefined && !isPlainObject(config)) {
    problems.add({ path: ['config'] }, 'this is not an object; pass an object with the YAML keys');
    return undefined;
  }
  const base = file === undefined ? section({ path: [] }, []) : readFile(file, scope, env, problems);
  return base && merge(base, fromData(config ?? {}));
}

function readFile(file: string, scope: Scope, env: Environment, problems: Problems): ConfigNode | undefined {
  const documents = readDocuments(file, problems)?.filter((document) => !isEmpty(document));
  if (!documents) return undefined;
  const notSection = documents.find(({ kind }) => kind !== 'section');
  if (notSection) {
    problems.add(
      notSection,
      'the file does not contain keys and values; write "key: value", with a space after the colon',
    );
    return undefined;
  }
  if (documents.some(isSpringDocument)) return fromSpring(documents, scope === 'root', env, problems);

  const [first = section({ path: [], at: { file, line: 1, column: 1 } }, []), second] = documents;
  if (second) {
    problems.add(second, 'only a Spring file may have a second document; remove the "---"');
    return undefined;
  }
  return new VariableExpander(env).replaceIn(filterKeys(first, (key) => !key.startsWith('x-')));
}

function readDocuments(file: string, problems: Problems): ConfigNode[] | undefined {
  const read = readTextFile(file);
  if ('failure' in read) {
    problems.add({ path: [] }, `${escape(resolve(file))} ${read.failure}`);
    return undefined;
  }
  return (/\.properties$/i.test(file) ? propertiesDocuments : yamlDocuments)(file, read.text, problems);
}
