import { types } from 'node:util';
import { isPlainObject } from '../message/header-table.js';

/** A position in a configuration file. Lines and columns count from 1. */
export interface Position {
  readonly file: string;
  readonly line: number;
  readonly column: number;
}

export type Path = readonly PropertyKey[];

/** Where a value was written. It is kept through merges and conversions, so errors point at the user's own text. */
export interface Location {
  readonly path: Path;
  readonly at?: Position | undefined;
  readonly keyAt?: Position | undefined;
}

interface NodeBase extends Location {
  /** Why the value is invalid. It is reported only if the value is used, since it may be overridden or ignored. */
  readonly error?: string;
  /** Set once a problem with this node has been reported. Validation then skips it, to avoid follow-up errors. */
  rejected?: boolean;
}

export interface Scalar extends NodeBase {
  readonly kind: 'scalar';
  readonly value: unknown;
  /** The source text of an unquoted YAML value, so that `007` stays "007" for a key that expects a string. */
  readonly text?: string | undefined;
}

export interface List extends NodeBase {
  readonly kind: 'list';
  readonly items: readonly ConfigNode[];
}

export interface Section extends NodeBase {
  readonly kind: 'section';
  readonly entries: ReadonlyMap<string, ConfigNode>;
}

/** A value from a configuration file or `config` object, parsed but not yet validated. */
export type ConfigNode = Scalar | List | Section;

export type Entry = readonly [key: string, value: ConfigNode | undefined];

export const MAX_DEPTH = 32;
export const MAX_VALUES = 100_000;

function locationOf({ path, at, keyAt }: Location): Location {
  return { path, at, keyAt };
}

export function scalar(location: Location, value: unknown): Scalar {
  return { ...locationOf(location), kind: 'scalar', value };
}

export function invalidNode(location: Location, error: string): Scalar {
  return { ...scalar(location, null), error };
}

export function list(location: Location, items: readonly ConfigNode[]): List {
  return { ...locationOf(location), kind: 'list', items };
}

/** Creates a section, which is a YAML map. Entries whose value is undefined are left out. */
export function section(location: Location, entries: Iterable<Entry>): Section {
  const present = [...entries].filter((entry): entry is [string, ConfigNode] => entry[1] !== undefined);
  return { ...locationOf(location), kind: 'section', entries: new Map(present) };
}

export function entriesOf(tree: ConfigNode | undefined): [string, ConfigNode][] {
  return tree?.kind === 'section' ? [...tree.entries] : [];
}

export function filterKeys(tree: ConfigNode, keep: (key: string) => boolean): Section {
  const kept = entriesOf(tree).filter(([key]) => keep(key));
  return section(tree, kept);
}

export function mapScalars(tree: ConfigNode, map: (value: Scalar) => Scalar): ConfigNode {
  if (tree.kind === 'scalar') return map(tree);
  const entries = entriesOf(tree).map(([key, value]): Entry => [key, mapScalars(value, map)]);
  if (tree.kind === 'section') return section(tree, entries);
  const items = tree.items.map((item) => mapScalars(item, map));
  return list(tree, items);
}

/** Looks up a key or list index. Indexes skip rejected items, so they match those of the validated value. */
export function child(tree: ConfigNode | undefined, key: PropertyKey): ConfigNode | undefined {
  if (tree?.kind === 'section') return tree.entries.get(String(key));
  if (tree?.kind !== 'list' || typeof key !== 'number') return undefined;
  let index = 0;
  return tree.items.find((item) => !item.rejected && index++ === key);
}

/** Returns `tree` and each node on the way down `path`, stopping where the path no longer exists. */
export function nodesAlong(tree: ConfigNode, path: Path): [ConfigNode, ...ConfigNode[]] {
  const next = path[0] === undefined ? undefined : child(tree, path[0]);
  return next ? [tree, ...nodesAlong(next, path.slice(1))] : [tree];
}

export function childrenOf(tree: ConfigNode): readonly ConfigNode[] {
  if (tree.kind === 'scalar') return [];
  return tree.kind === 'list' ? tree.items : [...tree.entries.values()];
}

export function* descendants(tree: ConfigNode): Generator<ConfigNode> {
  yield tree;
  for (const below of childrenOf(tree)) yield* descendants(below);
}

/** Whether a node is `null`, which is also what YAML gives for a key without a value. */
export function isEmpty(tree: ConfigNode): boolean {
  return tree.kind === 'scalar' && tree.value === null && tree.error === undefined;
}

export function textOf(tree: ConfigNode | undefined): string | undefined {
  if (tree?.kind !== 'scalar') return undefined;
  const { text, value } = tree;
  if (typeof value === 'string') return value;
  return typeof value === 'number' || typeof value === 'boolean' ? (text ?? String(value)) : undefined;
}

/**
 * Converts nodes to plain data, leaving out rejected ones. Unquoted YAML values stay strings for the schema to convert,
 * except under `arguments` and `headers`, which go to the broker with their YAML types.
 */
export function toData(tree: ConfigNode, verbatim = false): unknown {
  if (tree.kind === 'list') {
    return tree.items.filter((item) => !item.rejected).map((item) => toData(item, verbatim));
  }
  if (tree.kind === 'scalar') {
    if (verbatim) return tree.value;
    return tree.value === null ? undefined : (tree.text ?? tree.value);
  }
  return Object.fromEntries(
    entriesOf(tree)
      .filter(([, value]) => !value.rejected)
      .map(([key, value]) => {
        const isTable = value.kind === 'section' && (key === 'arguments' || key === 'headers');
        return [key, toData(value, verbatim || isTable)];
      }),
  );
}

/** Converts a `config` object to nodes, leaving out its undefined values. */
export function fromData(data: unknown): ConfigNode {
  let values = 0;
  const convert = (value: unknown, path: Path): ConfigNode => {
    if (path.length > MAX_DEPTH) {
      return invalidNode({ path }, `nested more than ${MAX_DEPTH} deep; remove any circular reference`);
    }
    if (++values > MAX_VALUES) {
      return invalidNode({ path }, `config has more than ${MAX_VALUES} values; make it smaller`);
    }
    if (types.isPromise(value)) return invalidNode({ path }, 'this value is a promise; await it first');
    if (Array.isArray(value)) {
      const items = Array.from(value, (item, index) => convert(item ?? null, [...path, index]));
      return list({ path }, items);
    }
    if (!isPlainObject(value)) return scalar({ path }, value);
    const present = Object.entries(value).filter(([, item]) => item !== undefined);
    const entries = present.map(([key, item]): Entry => [key, convert(item, [...path, key])]);
    return section({ path }, entries);
  };
  return convert(data, []);
}
