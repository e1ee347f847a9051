import { Composer, type CST, type Document, type ErrorCode, Lexer, LineCounter, Parser } from 'yaml';
import { BUILD_PLACEHOLDER } from './spring/maven-placeholders.js';
import type { Problems } from './problems.js';
import { MAX_DOCUMENTS, TOO_MANY_DOCUMENTS } from './text-file.js';
import { MAX_DEPTH, type Position } from './config-node.js';

export interface ParsedYaml {
  readonly documents: readonly Document.Parsed[];
  readonly positionOf: (offset: number) => Position;
}

export const TOO_DEEP = `nested more than ${MAX_DEPTH} deep; flatten it`;

const MAX_LEXEMES = 400_000;
const TOO_LONG = `more than ${MAX_LEXEMES} YAML tokens; split the file`;

// Non-breaking spaces, often pasted from a web page. YAML reads them as text, which silently changes a key or value.
const UNICODE_SPACE = /^([\w.-]+:|-)?[\u00a0\u2007\u202f\u3000]/;

const QUOTE_IT = 'put the value in single quotes';
const INDENT_OR_QUOTE =
  'check the indentation and the space after each ":", and quote a value that holds ": "';

// These replace the YAML parser's error messages, which quote the source line and could reveal a password.
const SYNTAX_ERRORS: Partial<Record<ErrorCode, string>> = {
  TAB_AS_INDENT: 'a tab is used to indent; YAML allows only spaces',
  BAD_INDENT: 'wrong indentation, or a bracket left open; line up the keys of one section',
  BAD_DQ_ESCAPE: `a backslash in double quotes starts an unknown escape; ${QUOTE_IT}`,
  BAD_SCALAR_START: `a value starts with a character that YAML reserves; ${QUOTE_IT}`,
  BAD_ALIAS: `"*" and "&" start an alias and an anchor; ${QUOTE_IT}`,
  TAG_RESOLVE_FAILED: `"!" starts a tag, and this one is not supported; ${QUOTE_IT}`,
  BLOCK_AS_IMPLICIT_KEY: `a key cannot start here; ${INDENT_OR_QUOTE}`,
  MULTILINE_IMPLICIT_KEY: `a key runs over several lines; ${INDENT_OR_QUOTE}`,
  MISSING_CHAR: 'a quote, bracket, comma, colon or space is missing; add it',
};
const UNEXPECTED = `YAML does not expect this here; check the indentation, or ${QUOTE_IT}`;

/** Parses YAML text. Reports the problems and returns undefined if it is malformed or exceeds the size limits. */
export function parseYaml(file: string, text: string, problems: Problems): ParsedYaml | undefined {
  const source = text.replace(/\r\n?/g, '\n');
  const lines = new LineCounter();
  const positionOf = (offset: number): Position => {
    const { line, col } = lines.linePos(offset);
    return { file, line, column: col };
  };

  // The parser is fed one token at a time, so that depth and size limits are enforced before any recursion.
  const parser = new Parser(lines.addNewLine);
  const tokens: CST.Token[] = [];
  const unicodeSpaces: number[] = [];
  let lexemes = 0;
  lines.addNewLine(0);
  for (const lexeme of new Lexer().lex(source)) {
    if (UNICODE_SPACE.test(lexeme)) unicodeSpaces.push(parser.offset);
    tokens.push(...parser.next(lexeme));
    const tooDeep = parser.stack.length > MAX_DEPTH + 2;
    if (tooDeep || ++lexemes > MAX_LEXEMES) {
      problems.addInFile(positionOf(parser.offset), tooDeep ? TOO_DEEP : TOO_LONG);
      return undefined;
    }
  }
  tokens.push(...parser.end());
  for (const offset of unicodeSpaces) {
    problems.addInFile(positionOf(offset), 'found a non-breaking or wide space; use a plain space');
  }
  if (unicodeSpaces.length > 0) return undefined;

  const excess = tokens.filter(({ type }) => type === 'document')[MAX_DOCUMENTS];
  if (excess) {
    problems.addInFile(positionOf(excess.offset), TOO_MANY_DOCUMENTS);
    return undefined;
  }
  const documents = compose(tokens);
  const isPlaceholder = (offset: number): boolean => BUILD_PLACEHOLDER.test(source.slice(offset));
  const errors = documents.flatMap((document) => [
    ...document.errors.filter(({ code, pos }) => code !== 'BAD_SCALAR_START' || !isPlaceholder(pos[0])),
    ...document.warnings.filter(({ code }) => code === 'TAG_RESOLVE_FAILED'),
  ]);

  const reported = new Set<number>();
  for (const { code, pos } of errors) {
    const at = positionOf(pos[0]);
    if (reported.has(at.line)) continue;
    reported.add(at.line);
    const line = source.slice(lines.lineStarts[at.line - 1], lines.lineStarts[at.line]);
    problems.addInFile(at, describe(code, line, at.column));
  }
  return errors.length === 0 ? { documents, positionOf } : undefined;
}

function compose(tokens: readonly CST.Token[]): Document.Parsed[] {
  // The YAML library's duplicate-key check is off: it takes quadratic time and cannot point at the first key.
  const composer = new Composer({ schema: 'core', resolveKnownTags: false, merge: false, uniqueKeys: false });
  // The YAML library creates an Error for every bad token, and their stack traces could exhaust the heap.
  const { stackTraceLimit } = Error;
  Reflect.set(Error, 'stackTraceLimit', 0);
  try {
    return [...composer.compose(tokens, true)];
  } finally {
    Reflect.set(Error, 'stackTraceLimit', stackTraceLimit);
  }
}

function describe(code: ErrorCode, line: string, column: number): string {
  if (line.startsWith('```')) return 'a Markdown fence is not valid YAML; remove the lines with ```';
  if (line.startsWith('${', column - 2)) return `a variable inside { } or [ ] needs quotes; ${QUOTE_IT}`;
  return SYNTAX_ERRORS[/^ *\t/.test(line) ? 'TAB_AS_INDENT' : code] ?? UNEXPECTED;
}
