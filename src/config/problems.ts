import { closest, distance } from 'fastest-levenshtein';
import { RabbitError } from '../util/errors.js';
import { type Location, type Path, type Position, type ConfigNode, nodesAlong } from './config-node.js';

const MAX_PROBLEMS = 200;
const MAX_QUOTED_LENGTH = 80;

/** Reports a configuration problem. `path` is relative to the section that is being validated. */
export type ReportProblem = (path: Path, message: string) => void;

interface Problem {
  readonly at: Position | undefined;
  readonly line: string;
}

/** Collects every problem in a configuration, so that a single error can list them all. */
export class Problems {
  private readonly found = new Map<string, Problem>();

  /** Records a problem. Throws once there are `MAX_PROBLEMS`, which limits the work that a malicious file can cause. */
  add({ at, path }: Location, message: string): void {
    const position = at && `${escape(at.file)}:${at.line}:${at.column}  `;
    const line = `${position ?? ''}${path.length > 0 ? `${formatPath(path)}: ` : ''}${message}`;
    this.found.set(line, { at, line });
    if (this.found.size >= MAX_PROBLEMS) throw this.toError(`at least ${MAX_PROBLEMS} problems`);
  }

  /** Records a problem with the file's text, such as a syntax error, which belongs to no key. */
  addInFile(at: Position | undefined, message: string): void {
    this.add({ path: [], at }, message);
  }

  /** Records a problem for the key at `path` under `tree`, unless that key or a parent was already reported. */
  addAt(tree: ConfigNode, path: Path, message: string): void {
    const steps = nodesAlong(tree, path);
    if (steps.some((step) => step.rejected)) return;
    const closestNode = steps.at(-1) ?? tree;
    const missing = closestNode.kind === 'section' ? path.slice(steps.length - 1) : [];
    this.add({ at: closestNode.at, path: [...closestNode.path, ...missing] }, message);
  }

  throwIfAny(): void {
    const count = this.found.size;
    if (count > 0) throw this.toError(count === 1 ? 'a problem' : `${count} problems`);
  }

  private toError(count: string): RabbitError {
    const problems = [...this.found.values()];
    const files = [...new Set(problems.map(({ at }) => at?.file))];
    problems.sort(
      ({ at: a }, { at: b }) =>
        files.indexOf(a?.file) - files.indexOf(b?.file) ||
        (a && b ? a.line - b.line || a.column - b.column : 0),
    );
    const lines = [`The RabbitMQ configuration has ${count}:`, ...problems.map(({ line }) => line)];
    return new RabbitError('INVALID_CONFIG', lines.join('\n'));
  }
}

function formatPath(path: Path): string {
  const steps = path.map((key) => (typeof key === 'number' ? `[${key}]` : `.${sanitize(String(key))}`));
  return steps.join('').replace(/^\./, '');
}

/** Replaces control and invisible characters with `\u` escapes, so that the text is safe to print in a terminal. */
export function escape(text: string): string {
  return text.replace(/(?! )[\p{C}\p{Z}]/gu, (character) => {
    const code = (character.codePointAt(0) ?? 0).toString(16);
    return code.length > 4 ? `\\u{${code}}` : `\\u${code.padStart(4, '0')}`;
  });
}

/** Prepares user input for an error message: escaped, shortened, and cut off where credentials may begin. */
function sanitize(text: string): string {
  const secret = text.search(/:\/\/|(?<=pass(word|phrase))[\s:=]/i);
  const login = text.lastIndexOf('@') > text.indexOf(':') ? text.indexOf(':') : -1;
  const end = Math.min(MAX_QUOTED_LENGTH, ...[secret, login].filter((index) => index >= 0));
  return escape(text.slice(0, end)) + (end < text.length ? '...' : '');
}

export function quote(text: string): string {
  return `"${sanitize(text)}"`;
}

/** Returns the candidate that `word` is most likely a typo of, or undefined if none is similar enough. */
export function closestMatch(word: string, candidates: readonly string[]): string | undefined {
  if (candidates.length === 0 || word.length > 255) return undefined;
  const simplify = (text: string): string => text.toLowerCase().replace(/^x-|[-_\s]/g, '');
  const simple = simplify(word);
  const simplified = candidates.map(simplify);
  const best = closest(simple, simplified);
  const near = distance(simple, best) <= Math.max(2, simple.length / 3);
  const part = simplified.findIndex((other) => simple.length > 2 && other.includes(simple));
  return candidates[near ? simplified.indexOf(best) : part];
}
