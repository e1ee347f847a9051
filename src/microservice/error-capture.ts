// All that reaches past Nest's documented API here. `test/integration/microservice/failures.spec.ts` fails when it changes.
import { HttpException } from '@nestjs/common';
import { RmqContext, RpcException } from '@nestjs/microservices';
import { RpcExceptionsHandler } from '@nestjs/microservices/exceptions/rpc-exceptions-handler.js';
import { BadMessage } from '../consuming/delivery/bad-message.js';
import { validationDetailsOf } from '../nest/exception-filters.js';

/** The context of one attempt. `thrown` has what its guards, pipes and handlers threw, before any filter. */
export class ErrorCapturingContext extends RmqContext {
  readonly thrown: unknown[] = [];
}

// Nest gives a transport only what the filters made of an error: "Internal server error", or even success. That
// would hide a parked message's cause, or lose the message, and Nest has no hook to see more. This only looks,
// and only at our own contexts.
// oxlint-disable-next-line typescript/unbound-method -- it is applied to its own `this`
const { handle } = RpcExceptionsHandler.prototype;
RpcExceptionsHandler.prototype.handle = function (...args): ReturnType<typeof handle> {
  const [error, host] = args;
  const context: unknown = host.getArgByIndex(1);
  if (context instanceof ErrorCapturingContext) context.thrown.push(error);
  return handle.apply(this, args);
};

const FORBIDDEN_MESSAGE = 'Forbidden resource';

/** By HTTP status: what Nest's pipes and guards throw. */
const REASON_BY_STATUS: Readonly<Record<number, BadMessage['reason']>> = {
  400: 'invalid',
  401: 'forbidden',
  403: 'forbidden',
  422: 'invalid',
};

/** Marks a failed validation and a guard's refusal, which no retry would mend. Other errors stay as they are. */
export function classifyError(error: unknown): unknown {
  if (error instanceof RpcException && error.getError() === FORBIDDEN_MESSAGE)
    return new BadMessage('forbidden', FORBIDDEN_MESSAGE, undefined, { cause: error });
  if (!(error instanceof HttpException)) return error;
  const reason = REASON_BY_STATUS[error.getStatus()];
  return reason ? new BadMessage(reason, error.message, validationDetailsOf(error), { cause: error }) : error;
}
