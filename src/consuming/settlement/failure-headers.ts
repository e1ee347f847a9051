import { describeCauses, errorChain, type ErrorDetails, describeError } from '../../util/error-chain.js';
import { errorMessage } from '../../util/errors.js';
import { Header } from '../../message/headers.js';
import type { MessageHeaders } from '../../message/message.js';
import { BadMessage } from '../delivery/bad-message.js';
import type { GiveUp } from './decide.js';

/**
 * A length in UTF-16 units. Two such texts and the other failure headers fit in the space `MAX_HEADER_BYTES` leaves.
 */
const MAX_TEXT = 600;
const MAX_TYPE = 80;
const MAX_STACK = 4000;
/** When an error's text is truncated, each of its causes keeps at least this many characters. */
const MIN_PART = 100;

/** Builds the headers that say why a message was parked. */
export function failureHeaders(
  { attempts, reason, error }: GiveUp,
  now: number,
  withStack: boolean,
): MessageHeaders {
  const chain = errorChain(error, (each) => each instanceof BadMessage);
  const { type, message } = chain[0]!;
  // A BadMessage never reached its handler, so its stack trace would show only this library and is left out.
  const isBadMessage = error instanceof BadMessage;
  const text = [message, ...((isBadMessage && error.details) || [])].join('; ');
  return {
    [Header.attempts]: attempts,
    [Header.reason]: truncate(errorMessage(reason), MAX_TEXT),
    [Header.exceptionMessage]: joinWithin([text, ...describeCauses(chain)], '; ', MAX_TEXT),
    [Header.exceptionType]: type === undefined || isBadMessage ? undefined : truncate(type, MAX_TYPE),
    [Header.exceptionStack]: withStack && type !== undefined && !isBadMessage ? stackOf(chain) : undefined,
    [Header.failedAt]: new Date(now).toISOString(),
  };
}

function stackOf(chain: readonly ErrorDetails[]): string {
  const room = MAX_STACK / chain.length;
  const stacks = chain.map((error) =>
    [truncate(describeError(error), room / 2), ...error.frames].join('\n    '),
  );
  return joinWithin(stacks, '\nCaused by: ', MAX_STACK);
}

/** Truncates each part to an equal share of the limit, so that a long part does not push out the later ones. */
function joinWithin(parts: readonly string[], separator: string, limit: number): string {
  const whole = parts.join(separator);
  if (whole.length <= limit) return whole;
  const share = Math.max(limit / parts.length - separator.length, MIN_PART);
  return truncate(
    parts.map((part) => truncate(part, parts.length === 1 ? limit : share)).join(separator),
    limit,
  );
}

function truncate(text: string, limit: number): string {
  return text.length > limit ? `${text.slice(0, limit)}…` : text;
}
