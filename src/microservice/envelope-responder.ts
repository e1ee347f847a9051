import { RmqRecord, RpcException } from '@nestjs/microservices';
import { isObservable } from 'rxjs';
import type { Responder, RunningAttempt } from '../consuming/handlers/handler.js';
import { forEachValue } from '../consuming/handlers/iterable-results.js';
import type { RabbitContext } from '../consuming/handlers/rabbit-context.js';
import { JSON_TYPE } from '../message/codecs.js';
import type { Reply } from '../rpc/reply-format.js';
import { RpcResponder } from '../rpc/responder.js';
import { INTERNAL_ERROR, type ReplyEnvelope } from './envelope.js';

export function isRequest({ properties }: RabbitContext): boolean {
  return Boolean(properties.replyTo && properties.correlationId);
}

/** Sends RPC replies in the format of Nest's RabbitMQ transport. Events on the same queue get no reply. */
export class EnvelopeResponder extends RpcResponder {
  /** The error to send to the caller of each failed request. Without an entry, it gets "Internal server error". */
  readonly callerErrors = new WeakMap<RabbitContext, unknown>();

  override async serve(attempt: RunningAttempt, work: Parameters<Responder['serve']>[1]): Promise<void> {
    if (!isRequest(attempt.ctx)) return work(() => Promise.resolve());
    await super.serve(attempt, work);
    // An answered request is acked automatically, even with `ack: manual`.
    attempt.setResult({ kind: 'done' });
  }

  /** `result` is either the controller's single return value or an Observable of its values. */
  protected override async sendResult(
    result: unknown,
    attempt: RunningAttempt,
    send: (reply: Reply) => Promise<void>,
  ): Promise<void> {
    if (!isObservable(result)) return send(replyWith(result, true));
    const sendValue = async (value: unknown): Promise<void> => {
      // Skip `undefined`: its reply would be serialized as `{}`, which Nest's client would emit as a value.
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
