import { RmqRecord, RpcException } from '@nestjs/microservices';
import { isObservable } from 'rxjs';
import type { Responder, RunningAttempt } from '../consuming/handlers/handler.js';
import type { RabbitContext } from '../consuming/handlers/rabbit-context.js';
import { forEachValue } from '../consuming/handlers/iterable-results.js';
import { JSON_TYPE } from '../message/codecs.js';
import { RpcResponder } from '../rpc/responder.js';
import type { Reply } from '../rpc/reply-format.js';
import { INTERNAL_ERROR, type ReplyEnvelope } from './envelope.js';

export function isRequest({ properties }: RabbitContext): boolean {
  return Boolean(properties.replyTo && properties.correlationId);
}

/** Answers requests in Nest's envelope, under the core's rules. Events share their queue, and pass through. */
export class EnvelopeResponder extends RpcResponder {
  /** What the caller is to be told of a failure. Of one that is not here, it learns nothing. */
  readonly callerErrors = new WeakMap<RabbitContext, unknown>();

  override async serve(attempt: RunningAttempt, work: Parameters<Responder['serve']>[1]): Promise<void> {
    if (!isRequest(attempt.ctx)) return work(() => Promise.resolve());
    await super.serve(attempt, work);
    // Also with `ack: manual`: an answered request is done.
    attempt.setResult({ kind: 'done' });
  }

  /** The controller's result comes as an Observable of its values, or as its one value. */
  protected override async sendResult(
    result: unknown,
    attempt: RunningAttempt,
    send: (reply: Reply) => Promise<void>,
  ): Promise<void> {
    if (!isObservable(result)) return send(replyWith(result, true));
    const sendValue = async (value: unknown): Promise<void> => {
      // It would be written as `{}`, which Nest's client takes for a value.
      if (value !== undefined) await send(replyWith(value));
    };
    await forEachValue(result, sendValue, attempt.signal);
    await send(replyWith(undefined, true));
  }

  protected override errorReplies(error: unknown, attempt: RunningAttempt): Reply[] {
    if (!(error instanceof RpcException)) this.report(error, attempt);
    const callerError = this.callerErrors.get(attempt.ctx);
    return (callerError ? [callerError, INTERNAL_ERROR] : [INTERNAL_ERROR]).map((err) => ({
      payload: { err, isDisposed: true } satisfies ReplyEnvelope,
      contentType: JSON_TYPE,
    }));
  }
}

function replyWith(value: unknown, isDisposed?: true): Reply {
  const { data, options } = value instanceof RmqRecord ? value : new RmqRecord(value);
  const payload: ReplyEnvelope = { response: data, isDisposed };
  return { payload, contentType: JSON_TYPE, headers: { ...options?.headers } };
}
