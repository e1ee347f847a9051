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

/** What was stated, with the tree that says where. */
export interface Validated<T> {
  readonly input: T;
  readonly tree: ConfigNode;
}

type Issue = z.core.$ZodIssue;

/**
 * Reports all that does not fit `schema`, whose keys must be optional, and returns the rest. So the rules
 * that span several keys can still run, and one error lists the problems of both kinds.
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
  // Each pass rejects something, so this ends.
  while (!tree.rejected && !isEmpty(tree)) {
    const result = schema.safeParse(toData(tree));
    if (result.success) return { input: omitUndefined(result.data), tree };
    const invalid = result.error.issues
      .flatMap(narrowUnionIssue)
      .map((issue) => reportIssue(issue, tree, problems));
    for (const node of invalid) node.rejected = true;
  }
  return { input: schema.parse({}), tree };
}

/** Without its undefined values, which would hide a default when the two are spread together. */
export function omitUndefined<T extends object>(object: T): T {
  return Object.fromEntries(Object.entries(object).filter(([, value]) => value !== undefined)) as T;
}

/** Of a union's branches, the one whose complaints are about the inside of the value is the one meant. */
function narrowUnionIssue(issue: Issue): Issue[] {
  const branches = issue.code === 'invalid_union' ? issue.errors : [];
  const intended = branches.find((branch) => branch.every(({ path }) => path.length > 0));
  return (
    intended?.flatMap((inner) => narrowUnionIssue({ ...inner, path: [...issue.path, ...inner.path] })) ?? [
      issue,
    ]
  );
}

/** Returns the part to leave out of the next pass. */
function reportIssue(issue: Issue, root: ConfigNode, problems: Problems): ConfigNode {
  const steps = nodesAlong(root, issue.path);
  const tree = steps.at(-1) ?? root;
  // A key that is required, and was rejected, takes its section with it.
  if (tree.rejected) return steps.at(-2) ?? root;

  const secret = issue.path[0] === 'connection';
  if (issue.code === 'custom' && issue.params?.unknownKey) {
    problems.add({ at: tree.keyAt, path: secret ? pathWithoutSecrets(tree) : tree.path }, issue.message);
  } else if (isEmpty(tree) || typeof issue.path[steps.length - 1] === 'string') {
    problems.addAt(root, issue.path, 'a value is missing; add it');
  } else if (tree.kind !== 'list' || !tree.items.some(({ rejected }) => rejected)) {
    const text = secret ? undefined : textOf(tree);
    const subject = text === undefined ? `this ${tree.kind === 'scalar' ? 'value' : tree.kind}` : quote(text);
    problems.add(tree, `${subject} ${issue.message}`);
  }
  return tree;
}

/** Inside braces, the part of a password after a comma is read as a key. */
function pathWithoutSecrets(tree: ConfigNode): Path {
  const isKey = !isEmpty(tree) && /^[\w-]+$/.test(String(tree.path.at(-1)));
  return isKey ? tree.path : tree.path.slice(0, -1);
}
