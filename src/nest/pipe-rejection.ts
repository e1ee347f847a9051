import { HttpException } from '@nestjs/common';
import { BadMessage } from '../consuming/delivery/bad-message.js';
import { isPlainObject } from '../message/header-table.js';
import { errorMessage } from '../util/errors.js';

const MAX_LOGGED_DETAILS = 10;

/** A longer text probably quotes a long value. It is left out, which also bounds the time that masking takes. */
const MAX_LOGGED_LENGTH = 300;

/** A shorter value is not masked, because it would match parts of ordinary words. */
const MIN_MASKED_LENGTH = 4;

/**
 * The error for a message that a guard or a pipe refused by throwing `thrown`. `failure` is what the exception filters
 * made of it.
 */
export function refusedMessage(
  reason: BadMessage['reason'],
  thrown: unknown,
  failure: unknown,
  payload: unknown,
): BadMessage {
  const details = validationDetailsOf(thrown);
  const loggedDetails = details && withoutValues(details, payload);
  return new BadMessage(reason, errorMessage(failure), details, { cause: failure, loggedDetails });
}

/** Returns the failed constraints that Nest's `ValidationPipe` puts in its exception, as a list or grouped by field. */
function validationDetailsOf(error: unknown): string[] | undefined {
  const messages = error instanceof HttpException && (error.getResponse() as { message?: unknown }).message;
  if (Array.isArray(messages)) return messages.map(errorMessage);
  return isPlainObject(messages) ? Object.values(messages).flat().map(errorMessage) : undefined;
}

/** A constraint's message can quote the value, as with `$value`, and the log must not contain a payload. */
function withoutValues(details: readonly string[], payload: unknown): string[] {
  const logged = details.filter(({ length }) => length <= MAX_LOGGED_LENGTH).slice(0, MAX_LOGGED_DETAILS);
  const quoted = valuesIn(payload)
    .filter((value) => value.length >= MIN_MASKED_LENGTH && logged.some((text) => text.includes(value)))
    .sort((a, b) => b.length - a.length);
  return logged.map((detail) => quoted.reduce((text, value) => text.replaceAll(value, '***'), detail));
}

/** The strings and numbers in a payload. It does not recurse, because the sender decides how deep a payload is. */
function valuesIn(payload: unknown): string[] {
  const found = new Set([payload]);
  for (const value of found) {
    if (Array.isArray(value) || isPlainObject(value))
      for (const inner of Object.values(value)) found.add(inner);
  }
  return [...found].filter((value) => typeof value === 'string' || typeof value === 'number').map(String);
}
