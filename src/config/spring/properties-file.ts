import { flagBuildPlaceholder } from './maven-placeholders.js';
import type { Problems } from '../problems.js';
import { MAX_DOCUMENTS, TOO_MANY_DOCUMENTS } from '../text-file.js';
import { isSpringDocument } from './convert.js';
import { canonicalName } from './properties.js';
import {
  entriesOf,
  invalidNode,
  type Location,
  type Position,
  scalar,
  section,
  textOf,
  type ConfigNode,
} from '../config-node.js';

const DOCUMENT_SEPARATOR = /^[#!]---\s*$/;
const BLANK_OR_COMMENT = /^[ \t\f]*([#!]|$)/;
const KEY_AND_SEPARATOR = /^[ \t\f]*((?:\\.|[^\\=: \t\f])*)[ \t\f]*[=:]?[ \t\f]*/s;

const ESCAPES: Readonly<Record<string, string>> = { t: '\t', n: '\n', r: '\r', f: '\f' };

/** Parses a Spring `.properties` file into one section per document. Reports it and returns undefined if invalid. */
export function propertiesDocuments(
  file: string,
  text: string,
  problems: Problems,
): ConfigNode[] | undefined {
  const documents = parse(file, text);
  const moduleKey = documents
    .flatMap(entriesOf)
    .find(([key]) => /^(exchanges|queues|connection|defaults)\./.test(key));
  const start = { file, line: 1, column: 1 };
  if (moduleKey) problems.addInFile(moduleKey[1].keyAt, 'this key is supported only in YAML; move it there');
  else if (documents.length > MAX_DOCUMENTS) problems.addInFile(start, TOO_MANY_DOCUMENTS);
  else if (documents.some(isSpringDocument)) return documents;
  else problems.addInFile(start, 'the file has no spring.rabbitmq or mqconfig keys; use YAML for other keys');
  return undefined;
}

/** Parses Java properties syntax. As in Java, the last value of a repeated key wins. */
function parse(file: string, text: string): ConfigNode[] {
  const documents = [new Map<string, ConfigNode>()];
  const lines = text.split(/\r\n?|\n/);
  for (let index = 0; index < lines.length; index++) {
    const position = { file, line: index + 1, column: 1 };
    const parts = [lines[index]!];
    if (DOCUMENT_SEPARATOR.test(parts[0]!)) documents.push(new Map());
    if (BLANK_OR_COMMENT.test(parts[0]!)) continue;
    while (isContinued(parts.at(-1)!))
      parts.push(parts.pop()!.slice(0, -1), (lines[++index] ?? '').trimStart());
    addProperty(documents.at(-1)!, parts.join(''), position);
  }
  return documents.map((entries) => section({ path: [], at: { file, line: 1, column: 1 } }, entries));
}

function isContinued(line: string): boolean {
  let backslashes = 0;
  while (line.at(-1 - backslashes) === '\\') backslashes++;
  return backslashes % 2 === 1;
}

function addProperty(entries: Map<string, ConfigNode>, line: string, keyAt: Position): void {
  const [head = '', written = ''] = KEY_AND_SEPARATOR.exec(line) ?? [];
  const key = (unescaped(written) ?? written).replace(/\[\d+\]$/, '');
  const location = { path: key.split('.'), keyAt, at: { ...keyAt, column: head.length + 1 } };
  // Indexed keys such as `addresses[1]` are joined with commas, which Spring treats as the same list.
  const earlier = /\[[1-9]\d*\]$/.test(written) ? textOf(entries.get(key)) : undefined;
  entries.set(key, valueOf(location, line.slice(head.length), earlier));
}

function valueOf(location: Location, written: string, earlier: string | undefined): ConfigNode {
  const value = unescaped(written);
  if (value === undefined)
    return invalidNode(location, '"\\u" needs four hex digits; write a backslash as "\\\\"');
  // Java keeps trailing spaces in a value. They are trimmed here as a likely mistake, except in a password.
  const isPassword = canonicalName(String(location.path.at(-1))) === 'password';
  const item = isPassword ? value : value.trimEnd();
  const text = earlier === undefined ? item : `${earlier},${item}`;
  if (isPassword) return scalar(location, text);
  if (text === '') return scalar(location, null);
  return flagBuildPlaceholder({ ...scalar(location, text), text }, text);
}

function unescaped(text: string): string | undefined {
  let isMalformed = false;
  const result = text.replace(
    /\\(?:u([\da-fA-F]{4})|(.))/gs,
    (_, hex: string | undefined, character: string) => {
      isMalformed ||= character === 'u';
      return hex ? String.fromCharCode(parseInt(hex, 16)) : (ESCAPES[character] ?? character);
    },
  );
  return isMalformed ? undefined : result;
}
