import { createHash } from 'node:crypto';
import { isUint8Array } from 'node:util/types';
import type { StandardSchemaV1 } from '@standard-schema/spec';
import { isPlainObject, isShortString, MAX_NAME_BYTES } from '../../message/header-table.js';
import { checkBodySize } from '../../message/outgoing-checks.js';
import { validate } from '../../message/schema-validation.js';
import { errorMessage, RabbitError } from '../../util/errors.js';
import type { DeadLetter } from './dead-letter.js';
import { fingerprintOf } from './fingerprint.js';
import type { BodyFormat } from './parked-message.js';
import type { MessageEdit } from './triage.js';

/** Its name is outside `x-warren-*`, so that retried and parked copies keep it. */
const ORIGINAL_ID_HEADER = 'x-original-message-id';

const CHARSET = /\s*;\s*charset\s*=[^;]*/i;
const BYTE_ORDER_MARK = Buffer.from('\uFEFF');
const TEXT_TYPE = /^\s*(text\/|[^;]*[/+]json\s*(;|$))/i;

/** What this process knows about the handler of a routing key. */
export interface KnownHandler {
  readonly schema?: StandardSchemaV1;
}

export function checkEdit(edit: MessageEdit): void {
  const { body, contentType = '' } = (isPlainObject(edit) ? edit : {}) as Record<string, unknown>;
  const hasBody = typeof body === 'string' || isUint8Array(body);
  const hasOne =
    isPlainObject(edit) && ('payload' in edit ? edit.payload !== undefined && !hasBody : hasBody);
  if (hasOne && isShortString(contentType)) return;
  throw new RabbitError(
    'INVALID_CONFIG',
    'An edit needs either a body (a string or a Buffer) or a payload, and may have a contentType.',
  );
}

/**
 * Returns the message with its new body and id. Throws `INVALID_MESSAGE` if its handler would not accept the body. With
 * `hidesPayload`, that error quotes nothing, since the new body may hold values that its editor may not see.
 */
export async function applyEdit(
  letter: DeadLetter,
  edit: MessageEdit,
  format: BodyFormat,
  handler: KnownHandler | undefined,
  hidesPayload: boolean,
): Promise<DeadLetter & { readonly messageId: string }> {
  const { contentEncoding: _, ...kept } = letter.properties;
  // The new body is uncompressed UTF-8, whatever the original was.
  const contentType = edit.contentType ?? kept.contentType?.replace(CHARSET, '');
  const type = contentType || format.assumedType;
  let content: Buffer;
  let payload: unknown;
  try {
    content = 'payload' in edit ? format.codecs.encode(edit.payload, type).content : Buffer.from(edit.body);
    if (TEXT_TYPE.test(type) && BYTE_ORDER_MARK.equals(content.subarray(0, 3))) content = content.subarray(3);
    checkBodySize(content, format.maxBytes);
    if (content.length === 0 && letter.content.length > 0) throw new TypeError('it is empty');
    // Without the handler, this process may lack the codec, so only JSON and text are checked.
    if (handler || TEXT_TYPE.test(type))
      payload = format.codecs.decode(
        { content, properties: { headers: {}, contentType } },
        format.assumedType,
      );
  } catch (cause) {
    if (hidesPayload) throw invalidBody(`is not valid ${type}`, cause);
    const detail = cause instanceof Error && cause.cause ? ` (${errorMessage(cause.cause)})` : '';
    throw invalidBody(`is not valid ${type}: ${errorMessage(cause)}${detail}`, cause);
  }
  if (handler?.schema) {
    await validate(handler.schema, payload, ({ paths, details }) =>
      invalidBody(
        `does not fit the handler's schema${hidesPayload ? ` at ${paths}` : `: ${details.join('; ')}`}`,
      ),
    );
  }
  const fingerprint = fingerprintOf(letter);
  const originalId = letter.messageId || fingerprint;
  const messageId = editedId(originalId, fingerprint, content);
  const headers = { ...kept.headers, [ORIGINAL_ID_HEADER]: originalId };
  return { ...letter, messageId, content, properties: { ...kept, contentType, messageId, headers } };
}

/** The same edit of the same message gets the same id, so an inbox drops the duplicate of an interrupted replay. */
function editedId(originalId: string, fingerprint: string, content: Buffer): string {
  const suffix = `.edit-${createHash('sha256').update(fingerprint).update(content).digest('hex').slice(0, 12)}`;
  const { read } = new TextEncoder().encodeInto(originalId, new Uint8Array(MAX_NAME_BYTES - suffix.length));
  return originalId.slice(0, read) + suffix;
}

function invalidBody(problem: string, cause?: unknown): RabbitError {
  const message = `The new body ${problem}. Nothing was sent, and the original is still parked.`;
  return new RabbitError('INVALID_MESSAGE', message, { cause });
}
