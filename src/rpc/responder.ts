import {
  type ConsumerDependencies,
  reportWarning,
  toMessageFailure,
} from '../consuming/consumer-dependencies.js';
import { BadMessage } from '../consuming/delivery/bad-message.js';
import type { Responder, RunningAttempt } from '../consuming/handlers/handler.js';
import { forEachValue, isIterableResult } from '../consuming/handlers/iterable-results.js';
import { Header, readCountHeader } from '../message/headers.js';
import { ignore } from '../util/async.js';
import { errorMessage, PermanentError, RpcError } from '../util/errors.js';
import { errorReply, type Reply } from './reply-format.js';
import { ReplySender, sendReply } from './send-reply.js';

/** Turns what a framework's own exceptions say into an `RpcError`. Undefined for any other error. */
export type ErrorTranslator = (error: unknown) => RpcError | undefined;

type Work = Parameters<Responder['serve']>[1];

/** Answers requests. Whatever the handler does, the caller gets one answer, and the request is never retried. */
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
      return reportWarning(
        this.deps,
        attempt.incoming,
        "A request was past its caller's deadline, and was not run. If this happens to every request, check that the hosts' clocks are in sync",
      );
    }
    if (remaining !== undefined) attempt.abortAfter(remaining);

    const replies = new ReplySender(attempt, this.deps);
    const send = (reply: Reply): Promise<void> => {
      // The caller's timeout begins anew with each reply.
      if (timeout !== undefined) attempt.abortAfter(timeout);
      return replies.send(reply);
    };
    let answered = false;
    let failing: Promise<void> | undefined;
    const fail = (error: unknown): Promise<void> => {
      // After the signal, INTERNAL would overtake the caller's own timeout, or the answer of the next server.
      const silent =
        answered || replies.hasUnconfirmed || (attempt.signal.aborted && !this.errorForCaller(error));
      return (failing ??= replies
        .close()
        .then(() => (silent ? this.report(error, attempt) : this.sendError(error, attempt))));
    };
    const decline = (error: unknown): void =>
      attempt.setResult({ kind: 'declined', faulty: !this.errorForCaller(error) });
    attempt.onTimeout = (error): void => void fail(error).then(() => decline(error));

    try {
      await work(async (result) => {
        await this.sendResult(result, attempt, send);
        answered = true;
      });
      if (!answered) await fail(new Error('Middleware ended the request without a reply or an error'));
    } catch (error) {
      await fail(error);
      // Bytes that nobody could read are kept for a person to look at.
      if (error instanceof BadMessage && error.reason === 'undecodable') throw error;
      decline(error);
    }
  }

  /** With nobody to tell of a failure, parking is the only way not to lose it. */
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

  /** The timeout counts from its arrival here. Only the deadline also covers the time in the queue. */
  private timeLeft({ ctx, incoming }: RunningAttempt, timeout: number): number {
    const deadline = readCountHeader(ctx.headers, Header.deadline) ?? Infinity;
    return Math.min(incoming.receivedAt + timeout, deadline) - this.deps.transport.clock.now();
  }

  protected async sendResult(
    result: unknown,
    attempt: RunningAttempt,
    send: (reply: Reply) => Promise<void>,
  ): Promise<void> {
    if (!attempt.ctx.headers[Header.stream]) {
      let last = result;
      if (isIterableResult(result)) {
        last = undefined;
        await forEachValue(result, (value) => void (last = value), attempt.signal);
      }
      return await send({ payload: last });
    }

    let sequence = 0;
    const sendItem = (payload: unknown): Promise<void> =>
      send({ payload, headers: { [Header.sequence]: sequence++ } });
    await (isIterableResult(result) ? forEachValue(result, sendItem, attempt.signal) : sendItem(result));
    await send({ payload: undefined, headers: { [Header.end]: true, [Header.sequence]: sequence } });
  }

  /** The fullest first. The next is for when that cannot be sent, since its details may be what cannot be encoded. */
  protected errorReplies(error: unknown, attempt: RunningAttempt): Reply[] {
    const visible = this.errorForCaller(error);
    if (visible?.details !== undefined)
      return [visible, new RpcError(visible.code, visible.message)].map(errorReply);
    if (visible) return [errorReply(visible)];
    this.report(error, attempt);
    return [errorReply(new RpcError('INTERNAL', "The handler failed. The cause is in the server's log."))];
  }

  private async sendError(error: unknown, attempt: RunningAttempt): Promise<void> {
    for (const reply of this.errorReplies(error, attempt)) {
      try {
        return await sendReply(reply, attempt, this.deps);
      } catch (failure) {
        reportWarning(
          this.deps,
          attempt.incoming,
          `An error could not be sent to the caller: ${errorMessage(failure)}`,
        );
      }
    }
  }

  protected report(error: unknown, { incoming, ctx }: RunningAttempt): void {
    this.deps.report({ type: 'request.failed', ...toMessageFailure(incoming, ctx.attempt, error) });
  }

  /** What the caller may know. The text of any other error stays on this side. */
  private errorForCaller(error: unknown): RpcError | undefined {
    if (error instanceof RpcError) return error;
    if (!(error instanceof BadMessage)) return this.translate(error);
    const code = error.reason === 'forbidden' ? 'FORBIDDEN' : 'BAD_REQUEST';
    return this.errorForCaller(error.cause) ?? new RpcError(code, error.message, error.details);
  }
}
