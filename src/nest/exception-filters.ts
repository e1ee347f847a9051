import { HttpException } from '@nestjs/common';
import { RpcException } from '@nestjs/microservices';
import { isObservable, lastValueFrom } from 'rxjs';
import type { BadMessage } from '../consuming/delivery/bad-message.js';
import { errorMessage, PermanentError, RpcError } from '../util/errors.js';
import type { Enhancers } from './internals/enhancers.js';
import { refusedMessage } from './pipe-rejection.js';

/** The 4xx HTTP statuses that mean "try again later" (timeout and rate limit), so the message is retried. */
const RETRYABLE_STATUSES = new Set([408, 429]);

/**
 * Runs a handler's exception filters. A filter can replace the error, or return a reply for an RPC caller. Otherwise
 * the message still fails unless the filter settles it, so that a filter that only logs cannot lose a message.
 */
export async function applyExceptionFilters(
  error: unknown,
  filter: () => Promise<unknown>,
  isRpc: boolean,
  origins: Enhancers['errorOrigins'],
  payload: unknown,
): Promise<unknown> {
  let failure = error;
  try {
    const returned = await filter();
    const reply: unknown = isObservable(returned)
      ? await lastValueFrom(returned, { defaultValue: undefined })
      : returned;
    if (isRpc && reply !== undefined && reply !== null) return reply;
  } catch (replaced) {
    // Filters written for Nest's own transports throw the plain value that the RPC caller should receive.
    failure = replaced instanceof Error ? replaced : new RpcException(replaced as object);
  }

  const reason = rejectionReasonOf(error, origins.get(error as object), isRpc);
  if (reason) throw refusedMessage(reason, error, failure, payload);
  if (!isRpc && error instanceof PermanentError && failure !== error)
    throw new PermanentError(errorMessage(failure), { cause: failure });
  throw failure;
}

/**
 * Decides whether a guard or pipe has rejected the message permanently. A 5xx status or a plain error from a guard may
 * be an outage, and is retried. For RPC the text goes to the caller, so only HTTP and RPC exceptions count.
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
