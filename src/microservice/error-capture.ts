// This file relies on Nest internals. `test/integration/microservice/failures.spec.ts` fails when Nest changes them.
import { HttpException } from '@nestjs/common';
import { RmqContext, RpcException } from '@nestjs/microservices';
import { RpcExceptionsHandler } from '@nestjs/microservices/exceptions/rpc-exceptions-handler.js';
import { BadMessage } from '../consuming/delivery/bad-message.js';
import { refusedMessage } from '../nest/pipe-rejection.js';

/** An `RmqContext` that records the errors of guards, pipes and the handler, before exception filters change them. */
export class ErrorCapturingContext extends RmqContext {
  readonly thrown: unknown[] = [];
}

// Nest shows a transport only the result of the exception filters: "Internal server error", or even success. That would
// hide why a message was parked, or lose it. Nest has no hook for the original error, so this patch records it. The
// patch changes no behaviour, and ignores the contexts of other transports.
// oxlint-disable-next-line typescript/unbound-method -- it is applied to its own `this`
const { handle } = RpcExceptionsHandler.prototype;
RpcExceptionsHandler.prototype.handle = function (...args): ReturnType<typeof handle> {
  const [error, host] = args;
  const context: unknown = host.getArgByIndex(1);
  if (context instanceof ErrorCapturingContext) context.thrown.push(error);
  return handle.apply(this, args);
};

const FORBIDDEN_MESSAGE = 'Forbidden resource';

/** Maps the HTTP statuses that Nest's pipes and guards throw to the reason for parking the message. */
const REASON_BY_STATUS: Readonly<Record<number, BadMessage['reason']>> = {
  400: 'invalid',
  401: 'forbidden',
  403: 'forbidden',
  422: 'invalid',
};

/** Wraps a validation failure or a guard's denial in `BadMessage`, so that the message is parked without retries. */
export function classifyError(error: unknown, payload: unknown): unknown {
  if (error instanceof RpcException && error.getError() === FORBIDDEN_MESSAGE)
    return new BadMessage('forbidden', FORBIDDEN_MESSAGE, undefined, { cause: error });
  if (!(error instanceof HttpException)) return error;
  const reason = REASON_BY_STATUS[error.getStatus()];
  return reason ? refusedMessage(reason, error, error, payload) : error;
}
