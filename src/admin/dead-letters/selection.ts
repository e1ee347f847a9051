import { RabbitError } from '../../util/errors.js';
import { isPlainObject } from '../../message/header-table.js';
import { quote } from '../../message/message.js';
import type { DeadLetter } from './dead-letter.js';

/** Which dead letters a call is for. A message must meet every condition; with none, all do. */
export interface DeadLetterSelection {
  /** One `messageId`, or any of several. `id: undefined` is refused, rather than taken to mean all. */
  readonly id?: string | readonly string[];
  /** Text that the reason, the error, its causes or class, the routing key or the body contains, in the same case. */
  readonly match?: string;
  /** At most this many, the oldest first. */
  readonly limit?: number;
}

/** Throws `INVALID_CONFIG` for a selection that is not one, which would otherwise select everything. */
export function createDeadLetterFilter(selection: DeadLetterSelection): (letter: DeadLetter) => boolean {
  const problem = findSelectionProblem(selection);
  if (problem) throw new RabbitError('INVALID_CONFIG', `The selection of dead letters is wrong: ${problem}.`);
  const { id, match } = selection;
  const ids = id === undefined ? undefined : new Set<string | undefined>([id].flat());
  // Not the stack: its frames have words such as "timeout" that say nothing about the failure.
  return ({ messageId, reason, error, errorType, routingKey, content }) =>
    (ids?.has(messageId) ?? true) &&
    (match === undefined ||
      [reason, error, errorType, routingKey, content].some((part) => part?.includes(match)));
}

function findSelectionProblem(selection: unknown): string | undefined {
  if (!isPlainObject(selection)) return 'give an object with id, match or limit';
  const { id, match, limit, ...others } = selection;
  const [unknownKey] = Object.keys(others);
  const isText = (value: unknown): boolean => typeof value === 'string' && value !== '';
  if (unknownKey !== undefined) return `${quote(unknownKey)} is none of id, match and limit`;
  if ('id' in selection && ![id].flat().every(isText)) return 'an id must be text, and not empty';
  if (match !== undefined && !isText(match)) return 'match must be text, and not empty';
  const isCount = typeof limit === 'number' && Number.isSafeInteger(limit) && limit >= 0;
  return limit === undefined || isCount ? undefined : 'limit must be a whole number, 0 or more';
}
