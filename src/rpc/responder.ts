import {
  type ConsumerDependencies,
  reportFor,
  reportWarning,
  toMessageFailure,
} from '../consuming/consumer-dependencies.js';
import { BadMessage } from '../consuming/delivery/bad-message.js';
import type { Responder, RunningAttempt } from '../consuming/handlers/handler.js';
import { forEachValue, isIterableResult } from '../consuming/handlers/iterable-results.js';
import { Header, readCountHeader } from '../message/headers.js';
import { ignore } from '../util/async.js';
import { errorMessage, PermanentError, RpcError, rpcErrorWith } from '../util/errors.js';
import { detailsSchemaOf } from './declared-errors.js';
import { errorReply, type Reply } from './reply-format.js';
import { ReplySender } from './send-reply.js';

/** Converts a framework exception, such as Nest's `HttpException`, to an `RpcError`. Undefined for any other error. */
export type ErrorTranslator = (error: unknown) => RpcError | undefined;

type SendReply = (reply: Reply) => Promise<void>;
type Work = Parameters<Responder['serve']>[1];

/** The RPC server: runs the handler, and sends the caller its result or an error. A request is never retried. */
export class RpcResponder implements Responder {
  constructor(
    protected readonly deps: ConsumerDependencies,
    private readonly translate: ErrorTranslator,
  ) {}

  async serve(attempt: RunningAttempt, work: Work): Promise<void> {
    if (!attempt.ctx.properties.replyTo) return this.serveWithoutReplyTo(attempt, work);
    const timeout = readCountHeader(attempt.ctx.headers, Header.timeout);
    const remaining = timeout === undefined ? undefined : this.timeLeft(attempt, timeout);
    if (remaining !== undefined && remaining <= 0) {
      attempt.setResult({ kind: 'declined', faulty: false });
      const advice = "If this happens to every request, check that the hosts' clocks are in sync";
      const warning = `A request was past its caller's deadline, and was not run. ${advice}`;
      return reportWarning(this.deps, attempt.incoming, warning);
    }
    if (remaining !== undefined) attempt.abortAfter(remaining);

    const replies = new ReplySender(attempt, this.deps);
    const send = (reply: Reply): Promise<void> => {
      // The caller restarts its timeout after each reply, so restart the handler's too.
      if (timeout !== undefined) attempt.abortAfter(timeout);
      return replies.send(reply);
    };
    let answered = false;
    let failing: Promise<void> | undefined;
    const fail = (error: unknown): Promise<void> => {
      // Once aborted, send no INTERNAL error: it would arrive before the caller's timeout or another server's reply.
      const silent =
        answered || replies.hasUnconfirmed || (attempt.signal.aborted && !this.errorForCaller(error));
      return (failing ??= replies
        .close()
        .then(() => (silent ? this.report(error, attempt) : this.sendError(error, attempt, replies))));
    };
    const decline = (error: unknown): void =>
      attempt.setResult({ kind: 'declined', faulty: !this.errorForCaller(error) });
    attempt.onTimeout = (error): void => void fail(error).then(() => decline(error));

    try {
      await work((result) => this.sendResult(result, attempt, send).then(() => void (answered = true)));
      if (!answered) await fail(new Error('Middleware ended the request without a reply or an error'));
    } catch (error) {
      await fail(error);
      // Rethrow for a request that cannot be decoded, so that it is parked for someone to inspect.
      if (error instanceof BadMessage && error.reason === 'undecodable') throw error;
      decline(error);
    }
  }

  /** A request without `replyTo` has no caller to send an error to, so it is parked if the handler fails. */
  private async serveWithoutReplyTo(attempt: RunningAttempt, work: Work): Promise<void> {
    const park = (error: unknown): void => attempt.setResult({ kind: 'parked', reason: 'permanent', error });
    attempt.onTimeout = park;
    try {
      await work(async (result) =>
        isIterableResult(result) ? forEachValue(result, ignore, attempt.signal) : undefined,
      );
    } catch (error) {
      if (error instanceof PermanentError) throw error;
      park(error);
    }
  }

  /** The timeout header counts from the request's arrival. The deadline header also covers its time in the queue. */
  private timeLeft({ ctx, incoming }: RunningAttempt, timeout: number): number {
    const deadline = readCountHeader(ctx.headers, Header.deadline) ?? Infinity;
    return Math.min(incoming.receivedAt + timeout, deadline) - this.deps.transport.clock.now();
  }

  protected sendResult(result: unknown, attempt: RunningAttempt, send: SendReply): Promise<void> {
    if (attempt.ctx.headers[Header.stream]) return this.sendStream(result, attempt, send);
    if (!isIterableResult(result)) return send({ payload: result });
    let last: unknown;
    return forEachValue(result, (value) => void (last = value), attempt.signal).then(() =>
      send({ payload: last }),
    );
  }

  private async sendStream(result: unknown, attempt: RunningAttempt, send: SendReply): Promise<void> {
    let sequence = 0;
    const sendItem = (payload: unknown): Promise<void> =>
      send({ payload, headers: { [Header.sequence]: sequence++ } });
    await (isIterableResult(result) ? forEachValue(result, sendItem, attempt.signal) : sendItem(result));
    await send({ payload: undefined, headers: { [Header.end]: true, [Header.sequence]: sequence } });
  }

  /** The error replies to try, in order. The second omits the error's details, in case they cannot be encoded. */
  protected errorReplies(error: unknown, attempt: RunningAttempt): Reply[] {
    const visible = this.errorForCaller(error);
    // A declared error is never sent without the details that its contract promises.
    if (visible && detailsSchemaOf(attempt.route.handler.options.message, visible))
      return [errorReply(visible), internalErrorReply()];
    if (visible?.details !== undefined)
      return [visible, rpcErrorWith(visible, { details: undefined })].map(errorReply);
    if (visible) return [errorReply(visible)];
    this.report(error, attempt);
    return [internalErrorReply()];
  }

  private async sendError(error: unknown, attempt: RunningAttempt, replies: ReplySender): Promise<void> {
    for (const reply of this.errorReplies(error, attempt)) {
      try {
        return await replies.sendError(reply);
      } catch (failure) {
        const warning = `An error could not be sent to the caller: ${errorMessage(failure)}`;
        reportWarning(this.deps, attempt.incoming, warning);
      }
    }
  }

  protected report(error: unknown, { incoming, ctx }: RunningAttempt): void {
    const failure = toMessageFailure(incoming, ctx.attempt, error);
    reportFor(this.deps, incoming, { type: 'request.failed', ...failure });
  }

  /** The error that the caller is allowed to see. Undefined for other errors, whose text stays on the server. */
  private errorForCaller(error: unknown): RpcError | undefined {
    if (error instanceof RpcError) return error;
    if (!(error instanceof BadMessage)) return this.translate(error);
    const code = error.reason === 'forbidden' ? 'FORBIDDEN' : 'BAD_REQUEST';
    return this.errorForCaller(error.cause) ?? new RpcError(code, error.message, error.details);
  }
}

function internalErrorReply(): Reply {
  return errorReply(new RpcError('INTERNAL', "The handler failed. The cause is in the server's log."));
}
