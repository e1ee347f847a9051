import { isUint8Array } from 'node:util/types';
import {
  decodeText,
  isCompressed,
  textDecoder,
  decodeContentEncoding,
  type DecodedContent,
} from './content-encoding.js';
import { isPlainObject } from './header-table.js';
import { type Message, quote } from './message.js';
import { checkBodySize } from './outgoing-checks.js';
import { parsedJsonSize } from './parsed-json-size.js';

/** Encodes and decodes the payloads of one content type. An error that it throws is reported as the `cause`. */
export interface Codec {
  encode(payload: unknown): Uint8Array;
  /** `content` is never empty, and is already decompressed. `charset` is the message's charset, if it states one. */
  decode(content: Buffer, charset?: string): unknown;
}

export const JSON_TYPE = 'application/json';
const BYTES_TYPE = 'application/octet-stream';

const NEGLIGIBLE_BYTES = 16 * 1024;

/**
 * The assumed ratio of decoded size to body size for a custom codec. A compact format can fit an object in two bytes.
 */
const CUSTOM_CODEC_GROWTH = 32;

const utf8 = textDecoder('utf-8');

const text = {
  encode(payload: unknown): Buffer {
    if (typeof payload !== 'string') throw new TypeError('a text/* payload must be a string or a Buffer');
    return Buffer.from(payload);
  },
  decode: (content: Buffer, charset?: string): string =>
    charset === undefined ? utf8.decode(content) : decodeText(content, charset),
} satisfies Codec;

const json: Codec = {
  encode(payload: unknown): Buffer {
    const source: string | undefined = JSON.stringify(payload);
    if (source === undefined) throw new TypeError(`a ${typeof payload} has no JSON form`);
    // JSON.stringify turns a Map, a Set or an unawaited promise into `{}`, which would silently lose the data.
    if (source === '{}' && !isPlainObject(payload)) {
      throw new TypeError(`JSON would lose the contents of ${Object.prototype.toString.call(payload)}`);
    }
    return Buffer.from(source);
  },
  decode(content: Buffer, charset?: string): unknown {
    const source = text.decode(content, charset);
    try {
      return JSON.parse(source);
    } catch (cause) {
      // The error message of JSON.parse quotes the payload, which must stay out of the logs.
      throw new TypeError('the body is not JSON; for bare text, set contentType: text/plain', { cause });
    }
  },
};

const bytes: Codec = {
  encode(): never {
    throw new TypeError(`an ${BYTES_TYPE} payload must be a Buffer`);
  },
  decode: (content: Buffer): Buffer => content,
};

/** Encodes and decodes payloads with the codec for their content type, ignoring its case and parameters. */
export class Codecs {
  private readonly byType: Map<string, Codec>;

  constructor(
    custom: Readonly<Record<string, Codec>>,
    private readonly maxBytes: number,
  ) {
    const all = { [JSON_TYPE]: json, [BYTES_TYPE]: bytes, 'text/*': text, ...custom };
    this.byType = new Map(Object.entries(all).map(([type, codec]) => [mediaTypeOf(type), codec]));
  }

  encode(payload: unknown, stated?: string): { content: Buffer; contentType: string } {
    if (isUint8Array(payload)) return { content: asBuffer(payload), contentType: stated ?? BYTES_TYPE };
    const contentType = stated ?? JSON_TYPE;
    if (payload === undefined) return { content: Buffer.alloc(0), contentType };
    if (typeof contentType !== 'string') throw new TypeError('contentType must be a string');
    const codec = this.find(contentType) ?? missing(contentType);
    if ((codec === text || codec === json) && textDecoderName(contentType) !== 'utf-8') {
      throw new TypeError('text is sent as UTF-8; for another charset, pass a Buffer');
    }
    const content = codec.encode(payload);
    if (!isUint8Array(content)) {
      throw new TypeError(`the codec for ${quote(contentType)} must return a Buffer or a Uint8Array`);
    }
    return { content: asBuffer(content), contentType };
  }

  /** `assumed` is the content type for a message that has none. If that type has no codec, the payload is a Buffer. */
  decode(message: Message, assumed: string): unknown {
    const body = this.open(message, assumed);
    return body?.codec.decode(body.content, body.charset);
  }

  /** Estimates the memory that `decode` needs. Returns 0 for a small body, or one that cannot be decoded. */
  decodedSize(message: Message, assumed: string): number {
    if (message.content.length <= NEGLIGIBLE_BYTES && !isCompressed(message.properties.contentEncoding))
      return 0;
    try {
      const body = this.open(message, assumed);
      if (!body || body.content.length <= NEGLIGIBLE_BYTES) return 0;
      const { codec, content } = body;
      if (codec === bytes) return content === message.content ? 0 : content.length;
      if (codec === json) return parsedJsonSize(content);
      return content.length * (codec === text ? 2 : CUSTOM_CODEC_GROWTH);
    } catch {
      // Ignore the error here: `decode` will fail in the same way, and its caller reports that.
      return 0;
    }
  }

  /** Checks and decompresses the body, and finds its codec. Returns undefined for an empty body. */
  private open(message: Message, assumed: string): (DecodedContent & { readonly codec: Codec }) | undefined {
    checkBodySize(message.content, this.maxBytes);
    if (message.content.length === 0) return undefined;
    const { contentType: stated, contentEncoding } = message.properties;
    const contentType = stated || assumed;
    const codec =
      this.find(contentType) ??
      (mediaTypeOf(contentType) === mediaTypeOf(assumed) ? bytes : missing(contentType));
    if (!contentEncoding) return { codec, content: message.content, charset: charsetOf(contentType) };
    const { content, charset } = decodeContentEncoding(message.content, contentEncoding, this.maxBytes);
    return content.length === 0 ? undefined : { codec, content, charset: charsetOf(contentType) ?? charset };
  }

  /** An RPC reply uses its request's content type if that can hold the payload. Undefined means the default type. */
  replyType(requestType: string, payload: unknown): string | undefined {
    const codec = this.find(requestType);
    if (isUint8Array(payload) || codec === undefined || codec === json || codec === bytes) return undefined;
    return codec !== text || typeof payload === 'string' ? mediaTypeOf(requestType) : undefined;
  }

  private find(contentType: string): Codec | undefined {
    const exact = this.byType.get(contentType);
    if (exact) return exact;
    const mediaType = mediaTypeOf(contentType);
    return (
      this.byType.get(mediaType) ??
      this.byType.get(mediaType.endsWith('+json') ? JSON_TYPE : mediaType.replace(/\/.*/s, '/*'))
    );
  }
}

function missing(contentType: string): never {
  throw new TypeError(`there is no codec for ${quote(contentType)}; add one to the module's codecs`);
}

function mediaTypeOf(contentType: string): string {
  return contentType.replace(/;.*/s, '').trim().toLowerCase();
}

export function charsetOf(contentType: string): string | undefined {
  return contentType.includes(';') ? /;\s*charset\s*=\s*"?([^";\s]+)/i.exec(contentType)?.[1] : undefined;
}

function textDecoderName(contentType: string): string {
  const charset = charsetOf(contentType);
  return (charset === undefined ? utf8 : textDecoder(charset)).encoding;
}

function asBuffer(view: Uint8Array): Buffer {
  return Buffer.isBuffer(view) ? view : Buffer.from(view.buffer, view.byteOffset, view.byteLength);
}
