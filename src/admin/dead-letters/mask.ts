import { Header } from '../../message/headers.js';
import type { MessageHeaders } from '../../message/message.js';
import type { DeadLetter } from './dead-letter.js';
import { shareFingerprint } from './fingerprint.js';

/** The parser's and the schema's own messages, which may quote the payload, follow these texts. */
const BEFORE_DETAILS = /^(?:The message cannot be decoded|The payload does not fit the schema at [^;]*)/;

/** What a reader may not see. Selections do not find it either. A replay still sends the whole message. */
export interface Mask {
  /** Leaves out the details of decoding and validation errors. */
  readonly hidesPayload: boolean;
  /** Returns what may be seen of the headers. */
  readonly headers?: (headers: MessageHeaders) => MessageHeaders;
}

export function applyMask(letter: DeadLetter, mask: Mask | undefined): DeadLetter {
  if (!mask) return letter;
  const error = mask.hidesPayload ? withoutDetails(letter) : letter.error;
  const all = {
    ...letter.properties.headers,
    ...(error !== undefined && { [Header.exceptionMessage]: error }),
  };
  const properties = { ...letter.properties, headers: mask.headers?.(all) ?? all };
  return shareFingerprint(letter, { ...letter, error, properties });
}

function withoutDetails({ reason, error }: DeadLetter): string | undefined {
  if (error === undefined || (reason !== 'invalid' && reason !== 'undecodable')) return error;
  return BEFORE_DETAILS.exec(error)?.[0] ?? error.split('; ', 1)[0];
}
