import { types } from 'node:util';
import type { PasswordFunction } from '../../config/rabbit-config.js';
import { unlessAborted } from '../../util/async.js';
import { systemClock } from '../../util/clock.js';
import { withDeadline } from '../../util/deadline.js';
import { RabbitError } from '../../util/errors.js';

/** The validated result of a password function. `expiresAt` is in milliseconds since the epoch. */
export interface Password {
  readonly password: string;
  readonly expiresAt: number | undefined;
}

const SUBJECT = 'The connection.password function';

export const WAITING_FOR_PASSWORD = `${SUBJECT} has not returned yet.`;

/**
 * Calls the user's password function and validates its result. Rejects with the reason of `stop` if that aborts, and
 * otherwise with a `RabbitError` that quotes nothing that the function returned or threw, since either may be secret.
 */
export async function callPasswordFunction(
  passwordFunction: PasswordFunction,
  timeout: number,
  stop: AbortSignal,
): Promise<Password> {
  const timeoutError = (): Error =>
    new RabbitError(
      'CONNECTION_FAILED',
      `${SUBJECT} did not return within connection.connectTimeout (${timeout} ms).`,
    );
  const call = async (signal: AbortSignal): Promise<unknown> => {
    try {
      const result = await passwordFunction({ signal });
      // Read the fields here, because a getter that throws may also quote a secret.
      if (typeof result !== 'object' || result === null) return result;
      return { password: result.password, expiresAt: result.expiresAt };
    } catch (thrown) {
      throw new RabbitError(
        'CONNECTION_FAILED',
        `${SUBJECT} threw ${describeSafely(thrown)}. The message is left out because it may contain a secret: ` +
          'catch and log the error in the function to see it.',
      );
    }
  };
  const abandoned = new AbortController();
  try {
    return validate(
      await withDeadline(systemClock, timeout, timeoutError, () =>
        unlessAborted(call(abandoned.signal), stop),
      ),
    );
  } catch (error) {
    abandoned.abort();
    throw error;
  }
}

function validate(result: unknown): Password {
  const fields = typeof result === 'string' ? { password: result } : (result ?? {});
  const { password, expiresAt: expiry } = fields as { password?: unknown; expiresAt?: unknown };
  if (typeof password !== 'string') {
    const what = typeof result === 'object' ? 'an object without a string in password' : `a ${typeof result}`;
    const found = result === undefined || result === null ? String(result) : what;
    throw invalidResult(`${found}. Return a string, or { password, expiresAt }`);
  }
  if (password === '') throw invalidResult('an empty password');
  // SASL PLAIN separates the user name from the password with this character.
  if (password.includes('\0')) throw invalidResult('a password with a NUL character, which AMQP cannot send');
  if (expiry === undefined || expiry === null) return { password, expiresAt: undefined };

  const expiresAt = types.isDate(expiry) ? expiry.getTime() : expiry;
  if (typeof expiresAt !== 'number' || Number.isNaN(new Date(expiresAt).getTime()))
    throw invalidResult('an invalid expiresAt. Use a Date, or milliseconds since the epoch');
  if (expiresAt <= systemClock.now()) {
    throw invalidResult(
      `a password that expired at ${new Date(expiresAt).toISOString()}. Return a new one, and give expiresAt ` +
        'as a Date or in milliseconds since the epoch, not in seconds',
    );
  }
  return { password, expiresAt };
}

function invalidResult(what: string): RabbitError {
  return new RabbitError('INVALID_CONFIG', `${SUBJECT} returned ${what}.`);
}

/** Gives only an error's name and code. Its message may quote a command line, a URL or a response with a secret. */
function describeSafely(thrown: unknown): string {
  const { name, code, cause } = (thrown ?? {}) as {
    name?: unknown;
    code?: unknown;
    cause?: { code?: unknown };
  };
  const type = typeof name === 'string' && /^[A-Za-z]{1,60}(Error|Exception)$/.test(name) ? name : 'an error';
  const knownCode = [code, cause?.code].find(
    (each) => typeof each === 'string' && /^[A-Z_]{3,40}$/.test(each),
  );
  return typeof knownCode === 'string' ? `${type} (${knownCode})` : type;
}
