import { isDate } from 'node:util/types';
import { isPlainObject } from '../../message/header-table.js';
import { Header } from '../../message/headers.js';
import { type EncodedProperties, quote } from '../../message/message.js';
import { RabbitError } from '../../util/errors.js';
import type { DeadLetter } from './dead-letter.js';
import { groupOf, maskVariableParts } from './failure-groups.js';
import { fingerprintOf } from './fingerprint.js';
import { textOf } from './parked-message.js';
import type { DeadLetterSelection, RunOptions } from './triage.js';

export type { DeadLetterSelection };

export type DeadLetterFilter = (letter: DeadLetter, encoded?: EncodedProperties) => boolean;

const LIST_KEYS = ['id', 'idPrefix', 'fingerprint', 'group', 'reason'] as const;
const KEYS: readonly string[] = [
  ...LIST_KEYS,
  'headers',
  'search',
  'searchBody',
  'failedUntil',
  'match',
  'limit',
];
const MAX_HEADER_DEPTH = 8;

/** Throws `INVALID_CONFIG` for a malformed selection, because ignoring a mistyped condition would select everything. */
export function checkSelection(selection: DeadLetterSelection): void {
  const problem = findSelectionProblem(selection);
  if (problem) throw new RabbitError('INVALID_CONFIG', `Invalid dead letter selection: ${problem}.`);
}

/** `maxBytes` limits the size to which a body is decompressed for `search`. */
export function createDeadLetterFilter(
  selection: DeadLetterSelection,
  queue: string,
  maxBytes: number,
): DeadLetterFilter {
  checkSelection(selection);
  const [ids, idPrefixes, fingerprints, groups, reasons] = LIST_KEYS.map((key) =>
    selection[key] === undefined ? undefined : new Set([selection[key]].flat()),
  );
  const { match, searchBody = true, failedUntil } = selection;
  const search = selection.search?.toLowerCase();
  const headers = Object.entries(selection.headers ?? {});
  // The stack trace is not searched, because its frames contain words such as "timeout" that would match by accident.
  return (letter, encoded): boolean => {
    const { messageId = '', reason = '', error, errorType, routingKey, content } = letter;
    return (
      (!ids || ids.has(messageId)) &&
      !(failedUntil && letter.failedAt && letter.failedAt > failedUntil) &&
      (!idPrefixes || [...idPrefixes].some((prefix) => messageId.startsWith(prefix))) &&
      (!reasons || reasons.has(reason) || reasons.has(maskVariableParts(reason))) &&
      headers.every(([name, value]) => headerAsText(letter, name, encoded) === String(value)) &&
      (!groups || groups.has(groupOf(letter, queue).id)) &&
      (match === undefined ||
        [reason, error, errorType, routingKey, content].some((part) => part?.includes(match))) &&
      (search === undefined || isFoundIn(letter, search, searchBody, maxBytes)) &&
      (!fingerprints || fingerprints.has(fingerprintOf(letter)))
    );
  };
}

function isCount(value: unknown): boolean {
  return typeof value === 'number' && Number.isSafeInteger(value) && value >= 0;
}

function headerAsText(
  { properties }: DeadLetter,
  name: string,
  encoded?: EncodedProperties,
): string | undefined {
  const value = properties.headers[name];
  // Decoding rounds a 64-bit number, which would make two neighbouring ids equal.
  const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  return scalarAsText((isRounded ? encoded?.bigIntHeader(name) : undefined) ?? value);
}

function scalarAsText(value: unknown): string | undefined {
  const isScalar = ['string', 'number', 'boolean', 'bigint'].includes(typeof value) || Buffer.isBuffer(value);
  return isScalar ? String(value) : undefined;
}

function isFoundIn(
  letter: DeadLetter,
  lowerCaseText: string,
  searchBody: boolean,
  maxBytes: number,
): boolean {
  const contains = (value: unknown, depth = 0): boolean => {
    const text = scalarAsText(value);
    if (text !== undefined) return text.toLowerCase().includes(lowerCaseText);
    if (typeof value !== 'object' || value === null || depth === MAX_HEADER_DEPTH) return false;
    return Object.values(value).some((inner) => contains(inner, depth + 1));
  };
  const { [Header.exceptionStack]: _, ...headers } = letter.properties.headers;
  return (
    contains([letter.messageId, letter.properties.correlationId, letter.routingKey, headers]) ||
    (searchBody && contains(textOf(letter, maxBytes) ?? letter.content))
  );
}

function findSelectionProblem(selection: unknown): string | undefined {
  if (!isPlainObject(selection)) return `expected an object with any of ${KEYS.join(', ')}`;
  const { headers, search, searchBody = true, failedUntil, match, limit } = selection;
  const isText = (value: unknown): boolean => typeof value === 'string' && value !== '';
  const unknownKey = Object.keys(selection).find((key) => !KEYS.includes(key));
  if (unknownKey !== undefined) return `${quote(unknownKey)} is not an option; use ${KEYS.join(', ')}`;
  const badList = LIST_KEYS.find((key) => key in selection && ![selection[key]].flat().every(isText));
  if (badList) return `each ${badList} must be a non-empty string`;
  if ('headers' in selection && !areHeaderConditions(headers))
    return 'headers must name at least one header, each with a string, a number or a boolean';
  if ('search' in selection && !isText(search)) return 'search must be a non-empty string';
  if (typeof searchBody !== 'boolean') return 'searchBody must be true or false';
  if ('failedUntil' in selection && !(isDate(failedUntil) && Number.isFinite(failedUntil.getTime())))
    return 'failedUntil must be a valid Date';
  if (match !== undefined && !isText(match)) return 'match must be a non-empty string';
  return limit === undefined || isCount(limit) ? undefined : 'limit must be a whole number, 0 or more';
}

function areHeaderConditions(headers: unknown): boolean {
  const values = isPlainObject(headers) ? Object.values(headers) : [];
  return values.length > 0 && values.every((value) => scalarAsText(value) !== undefined);
}

export function isDryRun({ dryRun = false }: RunOptions): boolean {
  if (typeof dryRun === 'boolean') return dryRun;
  throw new RabbitError('INVALID_CONFIG', 'dryRun must be true or false.');
}

export function checkCount(name: string, value: number): void {
  if (!isCount(value)) throw new RabbitError('INVALID_CONFIG', `${name} must be a whole number, 0 or more.`);
}
