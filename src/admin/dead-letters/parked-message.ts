import { isUtf8 } from 'node:buffer';
import { decodeContentEncoding, decodeText } from '../../message/content-encoding.js';
import { charsetOf, type Codecs } from '../../message/codecs.js';
import type { Message } from '../../message/message.js';
import { errorMessage } from '../../util/errors.js';
import type { DeadLetter } from './dead-letter.js';
import { groupOf } from './failure-groups.js';
import { fingerprintOf } from './fingerprint.js';
import type { ParkedMessage, ParkedMessageDetail } from './triage.js';

const PREVIEW_LENGTH = 200;
const MAX_DECODED_BYTES = 32 * 1024 * 1024;

/** Control characters other than tabs and line breaks mark a body as binary, even if it is valid UTF-8. */
const BINARY = /[^\P{Cc}\t\n\r]/u;

/** How the queue's handlers decode a body. */
export interface BodyFormat {
  readonly codecs: Codecs;
  /** The content type of a message that states none. */
  readonly assumedType: string;
  readonly maxBytes: number;
}

export function summarize(letter: DeadLetter, queue: string, { maxBytes }: BodyFormat): ParkedMessage {
  const { content, properties: _, stackTrace: __, ...facts } = letter;
  const start = textOf(letter, maxBytes, 4 * PREVIEW_LENGTH)?.slice(0, PREVIEW_LENGTH);
  // Copy the text, because a slice of a string keeps the whole string in memory.
  const preview = start === undefined ? undefined : Buffer.from(start).toString();
  const group = groupOf(letter, queue).id;
  return { ...facts, fingerprint: fingerprintOf(letter), group, size: content.length, preview };
}

export function describeInDetail(letter: DeadLetter, queue: string, format: BodyFormat): ParkedMessageDetail {
  const { traceparent } = letter.properties.headers;
  return {
    ...letter,
    ...summarize(letter, queue, format),
    ...decodePayload(letter, format),
    text: textOf(letter, format.maxBytes),
    causes: letter.error?.split('; caused by ').slice(1) ?? [],
    traceId: typeof traceparent === 'string' ? /^\w\w-([\da-f]{32})-/.exec(traceparent)?.[1] : undefined,
  };
}

/** Returns the decompressed body as text, or undefined if it is binary. The text may end after `wantedBytes`. */
export function textOf(
  message: Message,
  maxBytes: number,
  wantedBytes: number = Infinity,
): string | undefined {
  const { contentType = '', contentEncoding = '' } = message.properties;
  try {
    const { content, charset: stated } = decodeContentEncoding(message.content, contentEncoding, maxBytes);
    const charset = charsetOf(contentType) ?? stated;
    if (charset !== undefined && !/^utf-?8$/i.test(charset)) return decodeText(content, charset);
    return utf8TextOf(content, wantedBytes);
  } catch {
    return utf8TextOf(message.content, wantedBytes);
  }
}

function utf8TextOf(content: Buffer, wantedBytes: number): string | undefined {
  if (!isUtf8(content) || BINARY.test(content.toString('utf8', 0, PREVIEW_LENGTH))) return undefined;
  return content.toString('utf8', 0, Math.min(content.length, wantedBytes));
}

function decodePayload(
  message: Message,
  { codecs, assumedType }: BodyFormat,
): Pick<ParkedMessageDetail, 'payload' | 'decodeError'> {
  if (codecs.decodedSize(message, assumedType) > MAX_DECODED_BYTES)
    return { payload: undefined, decodeError: 'the payload is too large to decode for display' };
  try {
    return { payload: codecs.decode(message, assumedType), decodeError: undefined };
  } catch (error) {
    return { payload: undefined, decodeError: errorMessage(error) };
  }
}
