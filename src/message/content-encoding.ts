import { TextDecoder } from 'node:util';
import { gunzipSync, inflateSync } from 'node:zlib';
import { errorMessage } from '../util/errors.js';
import { quote } from './message.js';

const DECOMPRESSORS = new Map([
  ['gzip', gunzipSync],
  ['deflate', inflateSync],
]);

/** These say that the body was not transformed. Python's kombu sets `binary` for bytes and msgpack. */
const NO_TRANSFORMATION = new Set(['', 'identity', 'binary', '8bit', '7bit']);

const MENTIONS_COMPRESSION = new RegExp([...DECOMPRESSORS.keys()].join('|'), 'i');

export interface DecodedContent {
  readonly content: Buffer;
  readonly charset?: string;
}

export function isCompressed(contentEncoding: string | undefined): boolean {
  return contentEncoding !== undefined && MENTIONS_COMPRESSION.test(contentEncoding);
}

/** Decompresses a body by its `contentEncoding`, which Spring writes outermost first, with a charset: `gzip, UTF-8`. */
export function decodeContentEncoding(
  packed: Buffer,
  contentEncoding: string,
  maxBytes: number,
): DecodedContent {
  let content = packed;
  let charset: string | undefined;
  for (const coding of contentEncoding.toLowerCase().split(/[\s,:]+/)) {
    const decompress = DECOMPRESSORS.get(coding);
    if (decompress) {
      try {
        content = decompress(content, { maxOutputLength: maxBytes });
      } catch (cause) {
        const problem =
          cause instanceof RangeError
            ? `unpacks to more than limits.messageBytes (${maxBytes})`
            : 'is damaged';
        throw new TypeError(`the ${coding} body ${problem}: ${errorMessage(cause)}`, { cause });
      }
    } else if (!NO_TRANSFORMATION.has(coding)) {
      charset = textDecoder(coding).encoding;
    }
  }
  return { content, charset };
}

export function decodeText(content: Buffer, charset: string): string {
  const decoder = textDecoder(charset);
  // TextDecoder takes `utf-16` for little-endian, as .NET writes it. Java writes big-endian, after a byte order mark.
  const isMarkedBigEndian = content[0] === 0xfe && content[1] === 0xff && decoder.encoding === 'utf-16le';
  return (isMarkedBigEndian ? textDecoder('utf-16be') : decoder).decode(content);
}

/** The decoder throws on invalid text, which would otherwise reach the handler with replacement characters. */
export function textDecoder(charset: string): TextDecoder {
  try {
    return new TextDecoder(charset, { fatal: true });
  } catch (cause) {
    throw new TypeError(`${quote(charset)} is neither a known charset nor gzip or deflate`, { cause });
  }
}
