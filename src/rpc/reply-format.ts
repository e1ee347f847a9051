import { JSON_TYPE } from '../message/codecs.js';
import { isPlainObject, isUnsigned } from '../message/header-table.js';
import { Header } from '../message/headers.js';
import { type Address, DIRECT_REPLY_TO, type Message, type MessageHeaders } from '../message/message.js';
import { RpcError, rpcErrorWith } from '../util/errors.js';

/** One message from an RPC server to its caller. */
export interface Reply {
  readonly payload: unknown;
  readonly headers?: MessageHeaders;
  readonly contentType?: string;
}

export function errorReply({ code, message, details, httpStatus }: RpcError): Reply {
  return {
    payload: { error: { code, message, details, httpStatus } },
    headers: { [Header.error]: true },
    contentType: JSON_TYPE,
  };
}

export function isErrorReply(reply: Message): boolean {
  return reply.properties.headers[Header.error] !== undefined;
}

export function parseErrorReply(payload: unknown): RpcError {
  const { code, message, details, httpStatus } =
    isPlainObject(payload) && isPlainObject(payload.error) ? payload.error : ({} as MessageHeaders);
  const error = new RpcError(
    typeof code === 'string' ? code : 'INTERNAL',
    typeof message === 'string' ? message : 'The handler failed, and sent no error message.',
    details,
  );
  return isUnsigned(httpStatus, 599) && httpStatus >= 200 ? rpcErrorWith(error, { httpStatus }) : error;
}

/** Parses `replyTo`: a queue name, or Spring's `exchange/key` form. A direct reply-to name may contain a slash. */
export function replyAddress(replyTo: string): Address {
  const slash = replyTo.startsWith(DIRECT_REPLY_TO) ? -1 : replyTo.indexOf('/');
  if (slash < 0) return { exchange: '', routingKey: replyTo };
  return { exchange: replyTo.slice(0, slash), routingKey: replyTo.slice(slash + 1) };
}
