import { isPlainObject } from '../../message/header-table.js';
import { quote } from '../../message/message.js';
import { RabbitError } from '../../util/errors.js';
import type { DeadLetter } from './dead-letter.js';

/** Selects dead letters. A message must meet every condition. An empty selection matches all messages. */
export interface DeadLetterSelection {
  /** Matches one `messageId`, or any in a list. `id: undefined` is an error, so it cannot select all by accident. */
  readonly id?: string | readonly string[];
  /** Case-sensitive text to find in the reason, the error (with its causes and class), the routing key or the body. */
  readonly match?: string;
  /** The maximum number of messages to select, oldest first. Defaults to no limit. */
  readonly limit?: number;
}

/** Throws `INVALID_CONFIG` for a malformed selection, because ignoring a mistyped condition would select everything. */
export function createDeadLetterFilter(selection: DeadLetterSelection): (letter: DeadLetter) => boolean {
  const problem = findSelectionProblem(selection);
  if (problem) throw new RabbitError('INVALID_CONFIG', `Invalid dead letter selection: ${problem}.`);
  const { id, match } = selection;
  const ids = id === undefined ? undefined : new Set<string | undefined>([id].flat());
  // The stack trace is not searched, because its frames contain words such as "timeout" that would match by accident.
  return ({ messageId, reason, error, errorType, routingKey, content }) =>
    (ids?.has(messageId) ?? true) &&
    (match === undefined ||
      [reason, error, errorType, routingKey, content].some((part) => part?.includes(match)));
}

function findSelectionProblem(selection: unknown): string | undefined {
  if (!isPlainObject(selection)) return 'expected an object with id, match or limit';
  const { id, match, limit, ...others } = selection;
  const [unknownKey] = Object.keys(others);
  const isText = (value: unknown): boolean => typeof value === 'string' && value !== '';
  if (unknownKey !== undefined) return `${quote(unknownKey)} is not an option; use id, match or limit`;
  if ('id' in selection && ![id].flat().every(isText)) return 'each id must be a non-empty string';
  if (match !== undefined && !isText(match)) return 'match must be a non-empty string';
  const isCount = typeof limit === 'number' && Number.isSafeInteger(limit) && limit >= 0;
  return limit === undefined || isCount ? undefined : 'limit must be a whole number, 0 or more';
}
