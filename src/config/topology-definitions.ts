import { isDeepStrictEqual } from 'node:util';
import { type Validated, validate } from './validate.js';
import { escape, type Problems, quote } from './problems.js';
import { moveArgumentsToKeys } from './raw-queue-arguments.js';
import { exchangeSchema, queueSchema, type ExchangeInput, type QueueInput } from './schema.js';
import { child, entriesOf, type ConfigNode } from './config-node.js';
import { MAX_NAME_BYTES } from './value-schemas.js';

/** One entry of `exchanges` or `queues`. Several sources may define the same key. */
export interface Definition<T> extends Validated<T> {
  readonly key: string;
  readonly name: string;
}

export interface Definitions {
  readonly exchanges: readonly Definition<ExchangeInput>[];
  readonly queues: readonly Definition<QueueInput>[];
}

interface ResolvedName {
  readonly key: string;
  readonly name: string;
  readonly declare: boolean;
}

export function readDefinitions(sources: readonly ConfigNode[], problems: Problems): Definitions {
  const read = <T extends { name?: string }>(
    kind: string,
    parse: (tree: ConfigNode) => Validated<T>,
  ): Definition<T>[] =>
    sources
      .flatMap((source) => entriesOf(child(source, kind)))
      .map(([key, tree]) => {
        const checked = parse(tree);
        return { ...checked, key, name: checked.input.name ?? key };
      });
  return {
    exchanges: read('exchanges', (tree) => validate(exchangeSchema, tree, problems)),
    queues: read('queues', (tree) => validate(queueSchema, moveArgumentsToKeys(tree, problems), problems)),
  };
}

export function firstByKey<T>(definitions: readonly Definition<T>[]): Map<string, Definition<T>> {
  const first = new Map<string, Definition<T>>();
  for (const definition of definitions) if (!first.has(definition.key)) first.set(definition.key, definition);
  return first;
}

/** Resolves each exchange or queue once. Reports invalid names, and keys that are redefined with other settings. */
export function resolveEntries<T, S extends ResolvedName>(
  definitions: readonly Definition<T>[],
  resolve: (definition: Definition<T>) => S,
  problems: Problems,
): S[] {
  const resolved = new Map<string, { settings: S; tree: ConfigNode }>();
  const keysByName = new Map<string, string>();
  for (const definition of definitions) {
    const { key, name, tree } = definition;
    const settings = resolve(definition);
    const first = resolved.get(key);
    if (first) {
      if (isDeepStrictEqual(first.settings, settings)) continue;
      const where = first.tree.at ? ` at ${escape(first.tree.at.file)}:${first.tree.at.line}` : '';
      problems.addAt(tree, [], `this key is already defined differently${where}; remove one definition`);
      continue;
    }
    const problem = nameProblem(settings, keysByName.get(name));
    if (problem) problems.addAt(tree, child(tree, 'name') ? ['name'] : [], problem);
    resolved.set(key, { settings, tree });
    keysByName.set(name, key);
  }
  return [...resolved.values()].map(({ settings }) => settings);
}

function nameProblem({ name, declare }: ResolvedName, otherKey: string | undefined): string | undefined {
  if (name === '') return 'the name is empty; set a name';
  if (Buffer.byteLength(name) > MAX_NAME_BYTES)
    return `the name is longer than ${MAX_NAME_BYTES} bytes; shorten it`;
  // RabbitMQ strips line breaks from a name when declaring it, so the original name is never found afterwards.
  if (/\p{Cc}/u.test(name)) return 'the name contains a line break or another control character; remove it';
  if (declare && name.startsWith('amq.')) {
    return 'names that start with "amq." are reserved by the broker; choose another, or set declare: false';
  }
  return otherKey === undefined
    ? undefined
    : `${quote(otherKey)} has the same name on the broker; remove or rename one of them`;
}
