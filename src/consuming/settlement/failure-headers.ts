import { describeCauses, errorChain, type ErrorDetails, describeError } from '../../util/error-chain.js';
import { errorMessage } from '../../util/errors.js';
import { Header } from '../../message/headers.js';
import type { MessageHeaders } from '../../message/message.js';
import { BadMessage } from '../delivery/bad-message.js';
import type { GiveUp } from './decide.js';

/** In UTF-16 units. Two such texts and the other notes fit into the room that `MAX_HEADER_BYTES` leaves. */
const LONGEST_TEXT = 600;
const LONGEST_TYPE = 80;
const LONGEST_STACK = 4000;
/** What a long message leaves for each of its causes. */
const SHORTEST_PART = 100;

/** The headers that say why a message was parked. */
export function failureHeaders(
  { attempts, reason, error }: GiveUp,
  now: number,
  withStack: boolean,
): MessageHeaders {
  const chain = errorChain(error, (each) => each instanceof BadMessage);
  const { type, message } = chain[0]!;
  // The stack of a message that never reached its handler would show only this module.
  const isOurs = error instanceof BadMessage;
  const text = [message, ...((isOurs && error.details) || [])].join('; ');
  return {
    [Header.attempts]: attempts,
    [Header.reason]: cut(errorMessage(reason), LONGEST_TEXT),
    [Header.exceptionMessage]: joinWithin([text, ...describeCauses(chain)], '; ', LONGEST_TEXT),
    [Header.exceptionType]: type === undefined || isOurs ? undefined : cut(type, LONGEST_TYPE),
    [Header.exceptionStack]: withStack && type !== undefined && !isOurs ? stackOf(chain) : undefined,
    [Header.failedAt]: new Date(now).toISOString(),
  };
}

function stackOf(chain: readonly ErrorDetails[]): string {
  const room = LONGEST_STACK / chain.length;
  const stacks = chain.map((error) => [cut(describeError(error), room / 2), ...error.frames].join('\n    '));
  return joinWithin(stacks, '\nCaused by: ', LONGEST_STACK);
}

/** Cuts each part to its share, so that a long one does not push out those after it. */
function joinWithin(parts: readonly string[], separator: string, limit: number): string {
  const whole = parts.join(separator);
  if (whole.length <= limit) return whole;
  const share = Math.max(limit / parts.length - separator.length, SHORTEST_PART);
  return cut(parts.map((part) => cut(part, parts.length === 1 ? limit : share)).join(separator), limit);
}

function cut(text: string, limit: number): string {
  return text.length > limit ? `${text.slice(0, limit)}…` : text;
}
