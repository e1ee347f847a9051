import { isDeepStrictEqual } from 'node:util';
import type { ParkedMessageDetail } from '../../admin/dead-letters/triage.js';
import type { Body } from '../api-types.js';
import type { Redact } from './source.js';

const MAX_SHOWN_TEXT = 64 * 1024;
const MAX_SHOWN_BYTES = 2048;
const BYTES_PER_LINE = 16;
const PREVIEW_LENGTH = 200;
const MAX_INDENT = 20;

/** A string, which may be cut off, an empty object or array, punctuation, or white space. */
const JSON_TOKEN = /"(?:[^"\\]|\\.)*"?|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g;

/** All of a body that the user may see. */
export interface VisibleBody extends Pick<Body, 'format' | 'isRedacted' | 'isDecoded' | 'note'> {
  readonly content: string | Buffer;
}

export function readBody(message: ParkedMessageDetail, redact: Redact | undefined): VisibleBody {
  const { text, payload, content, decodeError, properties } = message;
  const isValue = payload !== undefined && !(payload instanceof Uint8Array);
  if (redact && content.length > 0) {
    const redacted = readPayload(payload, redact);
    if (redacted.isRedacted) return redacted;
  }
  const plain = { isRedacted: false, isDecoded: false, note: decodeError && `Not decoded: ${decodeError}` };
  if (text === undefined)
    return isValue ? readPayload(payload, undefined) : { ...plain, format: 'binary', content };
  const isJson = isValue && /json/i.test(properties.contentType || 'json');
  return { ...plain, format: isJson ? 'json' : 'text', content: text };
}

/** Shows a decoded value as JSON. With `redact`, whatever cannot be passed through it is hidden. */
export function readPayload(payload: unknown, redact: Redact | undefined): VisibleBody {
  const json = { format: 'json', isDecoded: true, isRedacted: false } as const;
  if (!redact) return { ...json, content: toJson(payload) };
  if (payload === undefined || payload instanceof Uint8Array)
    return hidden('This is hidden, because redact needs a decoded payload, and there is none.');
  try {
    const copy: unknown = structuredClone(payload);
    const redacted = redact(structuredClone(payload));
    if (redacted instanceof Promise) {
      redacted.catch(() => {});
      return hidden('This is hidden, because redact returned a promise. It must be synchronous.');
    }
    return { ...json, content: toJson(redacted), isRedacted: !isDeepStrictEqual(redacted, copy) };
  } catch {
    // The error is not shown, because it may quote the payload.
    return hidden('This is hidden, because redact threw an error for it.');
  }
}

/** Cuts a body to what a page can show quickly. */
export function describeBody({ content, ...body }: VisibleBody, size: number): Body {
  if (typeof content !== 'string')
    return {
      ...body,
      size,
      text: hexDump(content.subarray(0, MAX_SHOWN_BYTES)),
      isCut: content.length > MAX_SHOWN_BYTES,
    };
  const start = content.slice(0, MAX_SHOWN_TEXT);
  return {
    ...body,
    size,
    text: body.format === 'json' ? indentJson(start) : start,
    isCut: start !== content,
  };
}

export function previewPayload(payload: unknown, redact: Redact | undefined): string {
  if (payload === undefined || payload instanceof Uint8Array) return '';
  return readPayload(payload, redact).content.toString().slice(0, PREVIEW_LENGTH);
}

export function toJson(value: unknown): string {
  return (
    JSON.stringify(value, (_key, each: unknown) => (typeof each === 'bigint' ? String(each) : each)) ?? 'null'
  );
}

function hidden(note: string): VisibleBody {
  return { format: 'hidden', content: '', isRedacted: true, isDecoded: false, note };
}

/** Changes only white space. Parsing would round a 64-bit id, and an edit would then send the rounded one. */
function indentJson(json: string): string {
  let depth = 0;
  const newLine = (): string => `\n${'  '.repeat(Math.max(0, Math.min(depth, MAX_INDENT)))}`;
  return json.replace(JSON_TOKEN, (token) => {
    if (token === '{' || token === '[') depth++;
    if (token === '}' || token === ']') depth--;
    if (token === '{' || token === '[' || token === ',') return token + newLine();
    if (token === '}' || token === ']') return newLine() + token;
    if (token === ':') return ': ';
    return token.startsWith('"') ? token : token.replace(/\s/g, '');
  });
}

function hexDump(bytes: Buffer): string {
  const lines: string[] = [];
  for (let offset = 0; offset < bytes.length; offset += BYTES_PER_LINE) {
    const line = bytes.subarray(offset, offset + BYTES_PER_LINE);
    const hex = line
      .toString('hex')
      .replace(/../g, '$& ')
      .padEnd(BYTES_PER_LINE * 3);
    lines.push(
      `${offset.toString(16).padStart(4, '0')}  ${hex} ${line.toString('latin1').replace(/[^ -~]/g, '.')}`,
    );
  }
  return lines.join('\n');
}
