import type { z } from 'zod';
import { type Problems, quote } from './problems.js';
import {
  descendants,
  isEmpty,
  type Path,
  textOf,
  toData,
  nodesAlong,
  type ConfigNode,
} from './config-node.js';

/** The valid part of the user's input, and the parsed nodes that give each value's position in the file. */
export interface Validated<T> {
  readonly input: T;
  readonly tree: ConfigNode;
}

type Issue = z.core.$ZodIssue;

/**
 * Reports every value that does not match `schema`, and returns the valid values. Rules that span several keys can then
 * still run, so one error lists all problems. Every top-level key of `schema` must be optional.
 */
export function validate<T extends object>(
  schema: z.ZodType<T>,
  tree: ConfigNode,
  problems: Problems,
): Validated<T> {
  for (const part of descendants(tree)) {
    if (part.error === undefined) continue;
    problems.add(part, part.error);
    part.rejected = true;
  }
  // The loop terminates because every failed pass rejects at least one node.
  while (!tree.rejected && !isEmpty(tree)) {
    const result = schema.safeParse(toData(tree));
    if (result.success) return { input: omitUndefined(result.data), tree };
    const issues = result.error.issues.flatMap(narrowUnion);
    const invalid = issues.map((issue) => reportIssue(issue, tree, problems));
    for (const node of invalid) node.rejected = true;
  }
  return { input: schema.parse({}), tree };
}

/** Drops keys whose value is undefined, which would otherwise overwrite a default when objects are spread. */
export function omitUndefined<T extends object>(object: T): T {
  return Object.fromEntries(Object.entries(object).filter(([, value]) => value !== undefined)) as T;
}

/** For a failed union, reports the branch whose errors are all in nested keys: the user most likely meant it. */
function narrowUnion(issue: Issue): Issue[] {
  const branches = issue.code === 'invalid_union' ? issue.errors : [];
  const intended = branches.find((branch) => branch.every(({ path }) => path.length > 0));
  if (!intended) return [issue];
  return intended.flatMap((inner) => narrowUnion({ ...inner, path: [...issue.path, ...inner.path] }));
}

/** Adds a zod issue to the problems, and returns the node to leave out of the next validation pass. */
function reportIssue(issue: Issue, root: ConfigNode, problems: Problems): ConfigNode {
  const steps = nodesAlong(root, issue.path);
  const tree = steps.at(-1) ?? root;
  // If a required key was already rejected, the section that contains it is rejected too.
  if (tree.rejected) return steps.at(-2) ?? root;

  const secret = issue.path[0] === 'connection';
  if (issue.code === 'custom' && issue.params?.unknownKey) {
    problems.add({ at: tree.keyAt, path: secret ? pathWithoutSecrets(tree) : tree.path }, issue.message);
  } else if (isEmpty(tree) || typeof issue.path[steps.length - 1] === 'string') {
    problems.addAt(root, issue.path, 'this key is required; give it a value');
  } else if (tree.kind !== 'list' || !tree.items.some(({ rejected }) => rejected)) {
    const text = secret ? undefined : textOf(tree);
    const subject = text === undefined ? `this ${tree.kind === 'scalar' ? 'value' : tree.kind}` : quote(text);
    problems.add(tree, `${subject} ${issue.message}`);
  }
  return tree;
}

/** Hides an unknown key that may be part of a password: inside `{ }`, YAML reads text after a comma as a key. */
function pathWithoutSecrets(tree: ConfigNode): Path {
  const isKey = !isEmpty(tree) && /^[\w-]+$/.test(String(tree.path.at(-1)));
  return isKey ? tree.path : tree.path.slice(0, -1);
}
