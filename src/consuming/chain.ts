import type { StandardSchemaV1 } from '@standard-schema/spec';
import type { Codecs } from '../message/codecs.js';
import { messageOf } from '../message/errors.js';
import { ignore } from '../message/waiting.js';
import type { Arrival } from './arrival.js';
import type { Attempt } from './attempt.js';
import { BadMessage } from './bad-message.js';
import type { ConsumerParts } from './consumer-parts.js';
import { forEachValue, isSequence } from './sequences.js';

const MOST_ISSUES = 10;

/** The last link of the chain: the handler itself, or the batch that the message joins. */
export type Call = (payload: unknown, attempt: Attempt) => unknown;

/** Takes a message through middleware, decoding and validation to `call`, and sees its result to the end. */
export function runChain(attempt: Attempt, call: Call, { codecs, middleware }: ConsumerParts): Promise<void> {
  const { responder, options } = attempt.route.handler;

  const through = async (index: number, finish?: (result: unknown) => Promise<void>): Promise<void> => {
    const wrap = middleware[index];
    if (wrap) return wrap(attempt.ctx, () => through(index + 1, finish));
    const decoded = decode(attempt.arrival, codecs);
    const payload = options.schema ? await validate(options.schema, decoded) : decoded;
    const result = await call(payload, attempt);
    if (finish) await finish(result);
    else if (isSequence(result)) await forEachValue(result, ignore, attempt.signal);
  };

  return responder ? responder.serve(attempt, (reply) => through(0, reply)) : through(0);
}

export function decode({ delivery, queue }: Arrival, codecs: Codecs): unknown {
  try {
    return codecs.decode(delivery, queue.consume.contentType);
  } catch (cause) {
    throw new BadMessage('undecodable', `The message cannot be decoded: ${messageOf(cause)}`, undefined, {
      cause,
    });
  }
}

async function validate(schema: StandardSchemaV1, payload: unknown): Promise<unknown> {
  const checked = await schema['~standard'].validate(payload);
  if (!checked.issues) return checked.value;
  const issues = checked.issues.slice(0, MOST_ISSUES);
  const places = [...new Set(issues.map(placeOf))].join(', ');
  const details = issues.map((issue) => `${placeOf(issue)}: ${issue.message}`);
  throw new BadMessage('invalid', `The payload does not fit the schema at ${places}`, details);
}

function placeOf({ path = [] }: StandardSchemaV1.Issue): string {
  return path.map((step) => String(typeof step === 'object' ? step.key : step)).join('.') || 'its root';
}
