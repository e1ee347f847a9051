import { inCleanAsyncContext } from '../../util/async-context.js';
import type { Clock } from '../../util/clock.js';
import { errorMessage } from '../../util/errors.js';
import { type Deferred, deferred, ignore } from '../../util/async.js';
import type { IncomingMessage } from './incoming-message.js';
import { type ConsumerDependencies, reportWarning } from '../consumer-dependencies.js';
import type { AttemptResult } from '../settlement/decide.js';
import type { RunningAttempt } from '../handlers/handler.js';
import { RabbitContext } from '../handlers/rabbit-context.js';
import type { HandlerRoute } from '../handlers/handler-router.js';

const UNSETTLED_WARNING_AFTER = 30_000;

/** After its timeout, a handler has this long (at most its timeout again) to end before it counts as overdue. */
const ABORT_GRACE_PERIOD = 1000;

/**
 * One run of a handler on one message. Its result is whichever comes first: a call such as `ctx.ack()`, a throw, a
 * return with `ack: auto`, or the timeout. The handler may keep running after that.
 */
export class Attempt implements RunningAttempt {
  readonly ctx: RabbitContext;
  readonly result: Promise<AttemptResult>;
  onTimeout: ((error: Error) => void) | undefined;
  /** Stays false if middleware skipped the handler or swallowed its error. */
  handlerReturned = false;
  ended = false;
  /** True once the handler has ignored its abort signal for so long that the consumer no longer waits for it. */
  isOverdue = false;
  private readonly clock: Clock;
  private resolve!: (result: AttemptResult) => void;
  private hasResult = false;
  private waitedFor: Deferred<void> | undefined;
  private controller: AbortController | undefined;
  private abortsAt: number | undefined;
  private cancelTimeout: () => void = ignore;
  private cancelWarning: () => void = ignore;
  private cancelAbort: () => void = ignore;

  constructor(
    readonly incoming: IncomingMessage,
    readonly route: HandlerRoute,
    number: number,
    readonly deps: ConsumerDependencies,
  ) {
    this.clock = deps.transport.clock;
    this.ctx = new RabbitContext(incoming, number, this);
    this.result = new Promise((resolve) => (this.resolve = resolve));
  }

  /** The abort signal is created on first use, because most handlers never read it. */
  get signal(): AbortSignal {
    if (!this.controller) {
      this.controller = new AbortController();
      this.armAbort();
    }
    return this.controller.signal;
  }

  /** Resolves when `work` has ended, which may be before or after the attempt has its result. Never rejects. */
  async run(work: (attempt: Attempt) => Promise<void>): Promise<void> {
    this.cancelTimeout = this.clock.after(this.incoming.queue.consume.timeout, () => this.timedOut());
    try {
      await inCleanAsyncContext(() => work(this));
      if (!this.route.manualAck || !this.handlerReturned) this.setResult({ kind: 'done' });
      else if (!this.hasResult) this.awaitSettlement();
    } catch (error) {
      if (this.hasResult && !this.isAborted) this.warn(`threw after it settled: ${errorMessage(error)}`);
      this.setResult({ kind: 'failed', error });
    }
    this.ended = true;
    this.waitedFor?.resolve();
    this.cancelAbort();
    if (this.hasResult) this.cancelTimeout();
  }

  async endedOrOverdue(): Promise<void> {
    if (!this.ended) await (this.waitedFor ??= deferred()).promise;
  }

  get isAborted(): boolean {
    return this.controller?.signal.aborted ?? false;
  }

  setResult(result: AttemptResult): void {
    if (this.hasResult) return;
    this.hasResult = true;
    this.cancelWarning();
    if (this.ended) this.cancelTimeout();
    this.resolve(result);
  }

  /**
   * Until the returned function is called, reaching the timeout requeues the message instead of using an attempt. That
   * call starts the timeout again, so the wait takes none of the handler's time.
   */
  beginLockWait(): () => void {
    this.onTimeout = (): void => this.setResult({ kind: 'requeued' });
    return (): void => {
      if (this.hasResult) return;
      this.onTimeout = undefined;
      this.cancelTimeout();
      this.cancelTimeout = this.clock.after(this.incoming.queue.consume.timeout, () => this.timedOut());
    };
  }

  abortAfter(delay: number): void {
    this.abortsAt = this.clock.monotonic() + delay;
    if (this.controller) this.armAbort();
  }

  /** Called when the channel closes: stop waiting for a manual ack from a handler that has already returned. */
  interrupt(): void {
    if (this.ended) this.setResult({ kind: 'abandoned' });
  }

  /**
   * Called when shutdown stops waiting: aborts the handler's signal, and leaves the message for the broker to requeue.
   */
  abandon(): void {
    this.setResult({ kind: 'abandoned' });
    this.cancelTimeout();
    this.cancelAbort();
    this.abort(new DOMException('The app is shutting down, and cannot wait any longer', 'AbortError'));
    this.stopWaiting();
  }

  private awaitSettlement(): void {
    if (!this.incoming.delivery.held) return this.setResult({ kind: 'abandoned' });
    const text = 'returned 30 s ago without settling its message. Call ctx.ack(), or use ack: auto';
    this.cancelWarning = this.clock.after(UNSETTLED_WARNING_AFTER, () => this.warn(text));
  }

  private warn(text: string): void {
    reportWarning(this.deps, this.incoming, `${this.route.handler.name} ${text}`);
  }

  private timedOut(): void {
    const what = this.ended ? 'settle its message' : 'finish';
    const limit = this.incoming.queue.consume.timeout;
    const error = new DOMException(
      `${this.route.handler.name} did not ${what} within the timeout of ${limit} ms`,
      'TimeoutError',
    );
    if (this.ended) this.setResult({ kind: 'parked', reason: 'unsettled', error });
    else if (this.onTimeout) this.onTimeout(error);
    else this.setResult({ kind: 'failed', error });
    this.abort(error);
    if (!this.ended)
      this.cancelTimeout = this.clock.after(Math.min(limit, ABORT_GRACE_PERIOD), () => this.stopWaiting());
  }

  private stopWaiting(): void {
    this.isOverdue = true;
    (this.waitedFor ??= deferred()).resolve();
  }

  private armAbort(): void {
    this.cancelAbort();
    if (this.abortsAt === undefined || this.ended) return;
    const abort = (): void =>
      this.abort(new DOMException("The caller's deadline has passed", 'TimeoutError'));
    const remaining = this.abortsAt - this.clock.monotonic();
    if (remaining > 0) this.cancelAbort = this.clock.after(remaining, abort);
    else abort();
  }

  private abort(reason: Error): void {
    (this.controller ??= new AbortController()).abort(reason);
  }
}
