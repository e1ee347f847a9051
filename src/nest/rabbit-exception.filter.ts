import { type ServerResponse, STATUS_CODES } from 'node:http';
import {
  type ArgumentsHost,
  Catch,
  type ExceptionFilter,
  HttpException,
  HttpStatus,
  Logger,
} from '@nestjs/common';
import { BaseRpcExceptionFilter } from '@nestjs/microservices';
import { RabbitContext } from '../consuming/handlers/rabbit-context.js';
import { isPlainObject } from '../message/header-table.js';
import { printable } from '../message/message.js';
import { RabbitError, type RabbitErrorCode, RpcError } from '../util/errors.js';

const STATUS_BY_CODE: Partial<Record<RabbitErrorCode, HttpStatus>> = {
  RPC_TIMEOUT: HttpStatus.GATEWAY_TIMEOUT,
  NOT_SENT: HttpStatus.SERVICE_UNAVAILABLE,
  UNROUTABLE: HttpStatus.SERVICE_UNAVAILABLE,
};

const MAX_LOGGED_LENGTH = 2000;
const JSON_CONTENT = 'application/json; charset=utf-8';

/** What Express's response and Fastify's reply have in common. */
interface HttpReply {
  readonly raw?: ServerResponse;
  status(code: number): HttpReply;
  header(name: string, value: string): HttpReply;
  send(body: string): unknown;
}

/**
 * Answers an HTTP request whose publish or RPC request failed. A remote `HttpException` keeps its status. `RPC_TIMEOUT`
 * is 504, `NOT_SENT` and `UNROUTABLE` are 503, and any other `RabbitError` or `RpcError` is 502. With a 5xx status, the
 * error's text goes to the log and not to the client.
 */
@Catch(RabbitError, RpcError)
export class RabbitExceptionFilter implements ExceptionFilter<RabbitError | RpcError> {
  readonly #logger = new Logger('Rabbit');

  catch(error: RabbitError | RpcError, host: ArgumentsHost): unknown {
    // An app-wide filter can also run for message handlers, where the error must go on as it would without it.
    if (host.getType() === 'rpc') {
      if ([host.switchToRpc().getContext<unknown>()].flat()[0] instanceof RabbitContext) throw error;
      return new BaseRpcExceptionFilter().catch(error, host);
    }
    const status = statusOf(error);
    if (status >= 500) {
      const line = `Answered ${status} because of ${error.code}: ${error.message}`;
      this.#logger.error(printable(line.slice(0, MAX_LOGGED_LENGTH)));
    }
    const body = bodyOf(error, status);
    // GraphQL has no response to write to, and reports what a filter throws.
    if (host.getType() !== 'http') throw new HttpException(body, status);
    return send(host.switchToHttp().getResponse(), status, JSON.stringify(body));
  }
}

function statusOf(error: RabbitError | RpcError): number {
  const status = error instanceof RpcError ? remoteStatusOf(error) : STATUS_BY_CODE[error.code];
  return status ?? HttpStatus.BAD_GATEWAY;
}

/** A server on an earlier release sends no `httpStatus`, but Nest's built-in exceptions have it in their response. */
function remoteStatusOf({ httpStatus, code, details }: RpcError): number | undefined {
  if (httpStatus !== undefined) return httpStatus;
  const status = isPlainObject(details) ? details.statusCode : undefined;
  return typeof status === 'number' && status >= 400 && HttpStatus[status] === code ? status : undefined;
}

function bodyOf(error: RabbitError | RpcError, statusCode: number): object {
  if (statusCode >= 500) return { statusCode, message: STATUS_CODES[statusCode] ?? 'Server Error' };
  const { details, message } = error as RpcError;
  return typeof details === 'object' && details !== null ? details : { statusCode, message };
}

/** Uses no `HttpAdapter`, so that `new RabbitExceptionFilter()` needs no argument. */
function send(response: HttpReply | ServerResponse, status: number, json: string): void {
  const raw = (response as HttpReply).raw ?? (response as ServerResponse);
  if (raw.writableEnded) return;
  // Ending a response that has begun would make its partial body look complete.
  if (raw.headersSent) raw.destroy();
  else if ('send' in response) response.status(status).header('content-type', JSON_CONTENT).send(json);
  // Under Fastify, a middleware gets Node's own response.
  else response.writeHead(status, { 'content-type': JSON_CONTENT }).end(json);
}
