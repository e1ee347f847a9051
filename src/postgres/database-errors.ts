import { errorMessage } from '../util/errors.js';

/** Whether this is the PostgreSQL error with this SQLSTATE. ORMs wrap `pg` errors, so it also tries the English `text`. */
export function isDatabaseError(error: unknown, sqlState: string, text: string): boolean {
  const { code, cause, original } = Object(error) as Record<string, { code?: unknown } | undefined>;
  const codes: unknown[] = [code, cause?.code, original?.code];
  const message = errorMessage(error);
  // Prisma has codes of its own, and quotes PostgreSQL's in the message.
  return codes.includes(sqlState) || message.includes(`Code: \`${sqlState}\``) || message.includes(text);
}

/**
 * Some libraries put the failed statement and its values in the error's message, which is then logged. The values are
 * payloads and saga states, so this returns an error with only the driver's message and code.
 */
export function withoutStatement(error: unknown, statement: string): unknown {
  const quotesStatement = (each: unknown): boolean =>
    errorMessage(each).includes(statement.trim().slice(0, 12));
  if (!quotesStatement(error)) return error;
  const { cause, code } = Object(error) as { cause?: Error & { code?: unknown }; code?: unknown };
  if (cause && !quotesStatement(cause))
    return Object.assign(new Error(errorMessage(cause), { cause }), { code: cause.code });
  // Knex, and the libraries built on it, write `<statement> - <the driver's message>`.
  const parts = errorMessage(error).split(' - ');
  return Object.assign(new Error(parts.length > 1 ? parts.at(-1) : 'The statement failed'), { code });
}
