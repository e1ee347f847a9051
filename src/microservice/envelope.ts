// What Nest's own RabbitMQ transport puts around a payload.
import type { Codec } from '../message/codecs.js';
import { textDecoder } from '../message/content-encoding.js';
import { isPlainObject } from '../message/header-table.js';

/** An event or a request. A request also has an `id`, which its `correlationId` makes needless. */
export interface Envelope {
  readonly pattern: unknown;
  readonly data?: unknown;
}

export interface ReplyEnvelope {
  readonly response?: unknown;
  readonly err?: unknown;
  readonly isDisposed?: boolean;
}

/** Nest's words, which callers compare against. */
export const NO_HANDLER = 'There is no matching message handler defined in the remote service.';
export const INTERNAL_ERROR = { status: 'error', message: 'Internal server error' };

const REPLY_KEYS = ['response', 'err', 'isDisposed', 'id', 'status'];

/** Another sender's payload may have a field called `pattern` too, so that alone proves nothing. */
export function isEnvelope(body: unknown): body is Envelope {
  if (!isPlainObject(body) || body.pattern === undefined) return false;
  return 'data' in body || Object.keys(body).every((key) => key === 'pattern' || key === 'id');
}

/** A server that is not Nest's sends one plain reply. */
export function toReplyEnvelope(body: unknown): ReplyEnvelope {
  const isWrapped =
    isPlainObject(body) &&
    ('response' in body || 'err' in body || 'isDisposed' in body) &&
    Object.keys(body).every((key) => REPLY_KEYS.includes(key));
  return isWrapped ? body : { response: body, isDisposed: true };
}

const jsonOrText: Codec = {
  encode: (payload: unknown): Buffer => Buffer.from(JSON.stringify(payload)),
  decode(content: Buffer, charset = 'utf-8'): unknown {
    const text = textDecoder(charset).decode(content);
    try {
      return JSON.parse(text);
    } catch {
      return text;
    }
  },
};

/** Nest ignores the content type, so its senders label an envelope as they like: Spring's, as `text/plain`. */
export const NEST_CODECS: Readonly<Record<string, Codec>> = {
  'text/*': jsonOrText,
  'application/*': jsonOrText,
  'application/octet-stream': jsonOrText,
};
