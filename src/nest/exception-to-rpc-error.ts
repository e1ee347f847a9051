import { HttpException, HttpStatus } from '@nestjs/common';
import { RpcException } from '@nestjs/microservices';
import { RpcError, rpcErrorWith } from '../util/errors.js';

/** Nest's `HttpException` and `RpcException` are meant for callers, so an RPC caller gets their message and details. */
export function exceptionToRpcError(error: unknown): RpcError | undefined {
  if (error instanceof HttpException) {
    const status = error.getStatus();
    const code = HttpStatus[status] ?? `HTTP_${status}`;
    return rpcErrorWith(new RpcError(code, error.message, error.getResponse()), { httpStatus: status });
  }
  if (!(error instanceof RpcException)) return undefined;
  const body = error.getError();
  if (typeof body !== 'object' || body === null) return new RpcError('RPC_EXCEPTION', String(body));
  const { code } = body as { code?: unknown };
  const hasCode = typeof code === 'string' || typeof code === 'number';
  return new RpcError(hasCode ? String(code) : 'RPC_EXCEPTION', error.message, body);
}
