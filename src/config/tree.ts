import { isPlainObject } from '../message/header-table.js';

/** Where something stands in a file. Lines and columns count from 1. */
export interface Place {
  readonly file: string;
  readonly line: number;
  readonly column: number;
}

export type Path = readonly PropertyKey[];

/** Where a value came from. It survives merging and mapping, so a problem points at what the user wrote. */
export interface Origin {
  readonly path: Path;
  readonly at?: Place | undefined;
  readonly keyAt?: Place | undefined;
}

interface Traits extends Origin {
  /** What is wrong with it. Reported only if the value is used: it may yet be overridden or ignored. */
  readonly fault?: string;
  /** Set once it has been reported, so that checking goes on without it and says nothing more about it. */
  rejected?: boolean;
}

export interface Scalar extends Traits {
  readonly kind: 'scalar';
  readonly value: unknown;
  /** An unquoted YAML value as it was written: `007` is the number 7 only where a number is wanted. */
  readonly text?: string | undefined;
}

export interface List extends Traits {
  readonly kind: 'list';
  readonly items: readonly Tree[];
}

export interface Section extends Traits {
  readonly kind: 'section';
  readonly entries: ReadonlyMap<string, Tree>;
}

/** A file or a `config` object, before checking. */
export type Tree = Scalar | List | Section;

export const MAX_DEPTH = 32;
export const MAX_VALUES = 100_000;

function originOf({ path, at, keyAt }: Origin): Origin {
  return { path, at, keyAt };
}

export function scalar(origin: Origin, value: unknown): Scalar {
  return { ...originOf(origin), kind: 'scalar', value };
}

export function faulty(origin: Origin, fault: string): Scalar {
  return { ...scalar(origin, null), fault };
}

export function list(origin: Origin, items: readonly Tree[]): List {
  return { ...originOf(origin), kind: 'list', items };
}

/** Entries with no value are left out. */
export function section(origin: Origin, entries: Iterable<readonly [string, Tree | undefined]>): Section {
  const present = [...entries].filter((entry): entry is [string, Tree] => entry[1] !== undefined);
  return { ...originOf(origin), kind: 'section', entries: new Map(present) };
}

export function entriesOf(tree: Tree | undefined): [string, Tree][] {
  return tree?.kind === 'section' ? [...tree.entries] : [];
}

export function filterKeys(tree: Tree, keep: (key: string) => boolean): Section {
  return section(
    tree,
    entriesOf(tree).filter(([key]) => keep(key)),
  );
}

/** List indexes skip rejected items, as they do in the checked value. */
export function child(tree: Tree | undefined, key: PropertyKey): Tree | undefined {
  if (tree?.kind === 'section') return tree.entries.get(String(key));
  if (tree?.kind !== 'list' || typeof key !== 'number') return undefined;
  let index = 0;
  return tree.items.find((item) => !item.rejected && index++ === key);
}

/** The trees along a path from `tree` itself, as far as the path exists. */
export function trail(tree: Tree, path: Path): [Tree, ...Tree[]] {
  const next = path[0] === undefined ? undefined : child(tree, path[0]);
  return next ? [tree, ...trail(next, path.slice(1))] : [tree];
}

export function childrenOf(tree: Tree): readonly Tree[] {
  if (tree.kind === 'scalar') return [];
  return tree.kind === 'list' ? tree.items : [...tree.entries.values()];
}

/** The tree itself and all below it. */
export function* descendants(tree: Tree): Generator<Tree> {
  yield tree;
  for (const below of childrenOf(tree)) yield* descendants(below);
}

/** A key with nothing after it, or `null`. */
export function isEmpty(tree: Tree): boolean {
  return tree.kind === 'scalar' && tree.value === null && tree.fault === undefined;
}

export function textOf(tree: Tree | undefined): string | undefined {
  if (tree?.kind !== 'scalar') return undefined;
  const { text, value } = tree;
  if (typeof value === 'string') return value;
  return typeof value === 'number' || typeof value === 'boolean' ? (text ?? String(value)) : undefined;
}

/**
 * The data without what was rejected. YAML scalars stay text, since the schema knows which are numbers,
 * except in the tables that go to the broker as they are.
 */
export function toData(tree: Tree, verbatim = false): unknown {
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

/** A `config` object as a tree, without its undefined values. */
export function fromData(data: unknown): Tree {
  let values = 0;
  const convert = (value: unknown, path: Path): Tree => {
    if (path.length > MAX_DEPTH) {
      return faulty({ path }, `nested more than ${MAX_DEPTH} deep; does the object hold itself?`);
    }
    if (++values > MAX_VALUES) {
      return faulty({ path }, `config has more than ${MAX_VALUES} values; make it smaller`);
    }
    if (Array.isArray(value)) {
      return list(
        { path },
        Array.from(value, (item, index) => convert(item ?? null, [...path, index])),
      );
    }
    if (!isPlainObject(value)) return scalar({ path }, value);
    return section(
      { path },
      Object.entries(value)
        .filter(([, item]) => item !== undefined)
        .map(([key, item]) => [key, convert(item, [...path, key])]),
    );
  };
  return convert(data, []);
}
