// The JSON envelopes in which Nest's own RabbitMQ transport wraps events, requests and replies.
import type { Codec } from '../message/codecs.js';
import { textDecoder } from '../message/content-encoding.js';
import { isPlainObject } from '../message/header-table.js';

/** The body of an event or a request. A request also has an `id`, which is ignored in favour of `correlationId`. */
export interface Envelope {
  readonly pattern: unknown;
  readonly data?: unknown;
}

export interface ReplyEnvelope {
  readonly response?: unknown;
  readonly err?: unknown;
  readonly isDisposed?: boolean;
}

/** These error texts must match Nest's exactly, because callers compare against them. */
export const NO_HANDLER = 'There is no matching message handler defined in the remote service.';
export const INTERNAL_ERROR = { status: 'error', message: 'Internal server error' };

const REPLY_KEYS = ['response', 'err', 'isDisposed', 'id', 'status'];

/** A `pattern` field alone does not identify Nest's envelope, because any other payload may have one too. */
export function isEnvelope(body: unknown): body is Envelope {
  if (!isPlainObject(body) || body.pattern === undefined) return false;
  return 'data' in body || Object.keys(body).every((key) => key === 'pattern' || key === 'id');
}

/** A reply that is not in Nest's envelope comes from another kind of server, and counts as the one final response. */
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

/** Nest ignores the content type, so try JSON for all of these types. Spring, for one, sends envelopes as `text/plain`. */
export const NEST_CODECS: Readonly<Record<string, Codec>> = {
  'text/*': jsonOrText,
  'application/*': jsonOrText,
  'application/octet-stream': jsonOrText,
};
