import { HttpException } from '@nestjs/common';
import { RpcException } from '@nestjs/microservices';
import { isObservable, lastValueFrom } from 'rxjs';
import { BadMessage } from '../consuming/delivery/bad-message.js';
import { errorMessage, PermanentError, RpcError } from '../util/errors.js';
import type { Enhancers } from './internals/enhancers.js';

/** Statuses below 500 that still mean "later". */
const RETRYABLE_STATUSES = new Set([408, 429]);

/**
 * Lets the exception filters see an error. A filter can replace it, or give an RPC caller a value instead. It
 * cannot make a failed message count as handled, except by settling it: one that only logs would lose it.
 */
export async function applyExceptionFilters(
  error: unknown,
  filter: () => Promise<unknown>,
  isRpc: boolean,
  origins: Enhancers['errorOrigins'],
): Promise<unknown> {
  let failure = error;
  try {
    const returned = await filter();
    const reply: unknown = isObservable(returned)
      ? await lastValueFrom(returned, { defaultValue: undefined })
      : returned;
    if (isRpc && reply !== undefined && reply !== null) return reply;
  } catch (replaced) {
    // Filters for Nest's own transports fail with the bare value that the caller is to get.
    failure = replaced instanceof Error ? replaced : new RpcException(replaced as object);
  }

  const reason = rejectionReasonOf(error, origins.get(error as object), isRpc);
  if (reason)
    throw new BadMessage(reason, errorMessage(failure), validationDetailsOf(error), { cause: failure });
  if (!isRpc && error instanceof PermanentError && failure !== error)
    throw new PermanentError(errorMessage(failure), { cause: failure });
  throw failure;
}

/**
 * A guard may also fail because its database is down, which is no refusal. A pipe says so with a 5xx status. A
 * caller is told the text of a refusal, so there it takes an exception that was written for callers.
 */
function rejectionReasonOf(
  error: unknown,
  origin: 'guard' | 'pipe' | undefined,
  isRpc: boolean,
): BadMessage['reason'] | undefined {
  if (!origin) return undefined;
  const reason = origin === 'guard' ? 'forbidden' : 'invalid';
  if (error instanceof HttpException) {
    return error.getStatus() < 500 && !RETRYABLE_STATUSES.has(error.getStatus()) ? reason : undefined;
  }
  return (origin === 'pipe' && !isRpc) || error instanceof RpcException || error instanceof RpcError
    ? reason
    : undefined;
}

/** `ValidationPipe` lists the broken constraints in its response. */
export function validationDetailsOf(error: unknown): string[] | undefined {
  const messages = error instanceof HttpException && (error.getResponse() as { message?: unknown }).message;
  return Array.isArray(messages) ? messages.map(errorMessage) : undefined;
}
