import { AsyncResource } from 'node:async_hooks';
import type { Codecs } from '../../message/codecs.js';
import { errorMessage } from '../../util/errors.js';
import { type ValidationFailure, validate } from '../../message/schema-validation.js';
import { ignore } from '../../util/async.js';
import type { IncomingMessage } from './incoming-message.js';
import type { Attempt } from './attempt.js';
import { BadMessage } from './bad-message.js';
import type { Job } from './job.js';
import type { ConsumerDependencies } from '../consumer-dependencies.js';
import type { ConsumeMiddleware } from '../handlers/handler.js';
import type { RabbitContext } from '../handlers/rabbit-context.js';
import { forEachValue, isIterableResult } from '../handlers/iterable-results.js';

/** The last step of the pipeline: it calls the handler, or adds the message to a batch. */
export type HandlerInvoker = (payload: unknown, attempt: Attempt) => unknown;

/** Runs middleware, decoding, schema validation and the handler, and waits for a returned Observable or iterable. */
export function runPipeline(
  job: Job,
  attempt: Attempt,
  invoke: HandlerInvoker,
  { codecs, middleware }: ConsumerDependencies,
): Promise<void> {
  const { schema } = attempt.route;
  const { responder } = attempt.route.handler;

  const runFrom = async (index: number, finish?: (result: unknown) => Promise<void>): Promise<void> => {
    if (index > 0) attempt.incoming.asyncContext = new AsyncResource('nestjs-warren');
    const wrap = middleware[index];
    if (wrap) return runMiddleware(wrap, attempt.ctx, () => runFrom(index + 1, finish));
    const decoded = job.decoded ? job.decoded.payload : decode(attempt.incoming, codecs);
    job.decoded = undefined;
    const payload = schema ? await validate(schema, decoded, schemaError) : decoded;
    const result = await invoke(payload, attempt);
    if (finish) await finish(result);
    else if (isIterableResult(result)) await forEachValue(result, ignore, attempt.signal);
    attempt.handlerReturned = true;
  };

  return responder ? responder.serve(attempt, (reply) => runFrom(0, reply)) : runFrom(0);
}

/**
 * Awaits `next` even if the middleware does not, so that a running handler's message is not acked or its error lost.
 */
async function runMiddleware(
  wrap: ConsumeMiddleware,
  ctx: RabbitContext,
  next: () => Promise<void>,
): Promise<void> {
  let unfinished: Promise<void> | undefined;
  const watched = (): Promise<void> => {
    unfinished = Promise.resolve()
      .then(next)
      .finally(() => (unfinished = undefined));
    unfinished.catch(ignore);
    return unfinished;
  };
  try {
    await wrap(ctx, watched);
  } finally {
    if (unfinished) await unfinished;
  }
}

export function decode({ delivery, queue }: IncomingMessage, codecs: Codecs): unknown {
  try {
    return codecs.decode(delivery, queue.consume.contentType);
  } catch (cause) {
    const text = `The message cannot be decoded: ${errorMessage(cause)}`;
    throw new BadMessage('undecodable', text, undefined, { cause });
  }
}

export function decodedSize({ delivery, queue }: IncomingMessage, codecs: Codecs): number {
  return codecs.decodedSize(delivery, queue.consume.contentType);
}

function schemaError({ paths, details }: ValidationFailure): Error {
  return new BadMessage('invalid', `The payload does not fit the schema at ${paths}`, details);
}
