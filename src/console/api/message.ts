import type { MessageEdit, ParkedMessageDetail } from '../../admin/dead-letters/triage.js';
import { Header } from '../../message/headers.js';
import { errorMessage, RabbitError } from '../../util/errors.js';
import type { Calls, EditedBody, Field, MessageAddress, MessageDetail, Progress } from '../api-types.js';
import { describeBody, readBody, toJson } from './body.js';
import { answerEarly, summarizeMessage, toProgress, triageOf } from './parked-messages.js';
import { restoreHidden } from './restore-hidden.js';
import type { CallContext } from './source.js';

/** The page shows these under their own titles. */
const SHOWN_ELSEWHERE = new Set<string>([Header.exceptionStack, Header.exceptionMessage]);

/** A JSON string, or else a whole number of 16 digits or more, which `JSON.parse` may round. */
const STRING_OR_LONG_INTEGER = /"[^"\\]*(?:\\.[^"\\]*)*"|(?<![\d.])(\d{16,})(?![\d.e])/gi;

export async function showMessage(
  context: CallContext<Progress>,
  address: MessageAddress,
): Promise<MessageDetail | null> {
  const message = await find(context, address);
  if (!message) return null;
  const { group, exchange, errorType, causes, stackTrace, traceId } = message;
  const { headers, ...properties } = message.properties;
  return {
    ...summarizeMessage(context.source, message),
    group,
    exchange,
    errorType,
    causes: message.error === undefined ? [] : [message.error.split('; caused by ', 1)[0]!, ...causes],
    stack: stackTrace,
    traceId,
    properties: toFields(properties),
    headers: toFields(headers).filter(([name]) => !SHOWN_ELSEWHERE.has(name)),
    body: describeBody(readBody(message, context.source.redact), message.size),
  };
}

export async function downloadBody(
  context: CallContext<Progress>,
  address: MessageAddress,
): Promise<{ base64: string }> {
  const { format, content } = readBody(await findOrThrow(context, address), context.source.redact);
  if (format === 'hidden')
    throw new RabbitError('REFUSED', 'This body cannot be redacted, so it is not shown.');
  return { base64: Buffer.from(content).toString('base64') };
}

export async function editMessage(
  context: CallContext<Progress>,
  input: Calls['edit']['input'],
): Promise<{ messageId: string }> {
  const { source, signal, update } = context;
  const { messageId } = await triageOf(source, input.queue).editAndReplay(
    { fingerprint: input.ref },
    await toEdit(context, input),
    { signal, onProgress: (progress) => update(toProgress(progress)) },
  );
  return { messageId };
}

async function toEdit(
  context: CallContext<Progress>,
  input: MessageAddress & EditedBody,
): Promise<MessageEdit> {
  const body = input.text ?? Buffer.from(input.base64!, 'base64');
  if (!input.isDecoded) return { body };
  const message = await findOrThrow(context, input);
  const shown = readBody(message, context.source.redact);
  if (!shown.isDecoded) return { body };
  const text = typeof body === 'string' ? body : new TextDecoder().decode(body);
  if ([text, message.text ?? ''].some(hasUnsafeInteger))
    throw new RabbitError(
      'REFUSED',
      'This body has an integer above 2^53, which editing here would round. Use warren dlq replay --body.',
    );
  return { payload: restoreHidden(message.payload, JSON.parse(shown.content.toString()), parseJson(text)) };
}

function hasUnsafeInteger(json: string): boolean {
  for (const [, digits] of json.matchAll(STRING_OR_LONG_INTEGER))
    if (digits && !Number.isSafeInteger(Number(digits))) return true;
  return false;
}

function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new RabbitError('INVALID_MESSAGE', `The new body is not JSON: ${errorMessage(error)}`);
  }
}

function find(
  context: CallContext<Progress>,
  { queue, ref }: MessageAddress,
): Promise<ParkedMessageDetail | undefined> {
  return answerEarly(context, (options) =>
    triageOf(context.source, queue).find({ fingerprint: ref }, options),
  );
}

async function findOrThrow(
  context: CallContext<Progress>,
  address: MessageAddress,
): Promise<ParkedMessageDetail> {
  const message = await find(context, address);
  if (message) return message;
  throw new RabbitError('REFUSED', 'The message is no longer parked. It has been replayed or discarded.');
}

function toFields(values: object): Field[] {
  return Object.entries(values)
    .filter(([, value]) => value !== undefined)
    .map(([name, value]): Field => [name, typeof value === 'string' ? value : toJson(value)])
    .sort(([a], [b]) => a.localeCompare(b));
}
