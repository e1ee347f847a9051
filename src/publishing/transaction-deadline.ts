import type { CallLimits } from '../transport/transport.js';
import { ignore, onAbort } from '../util/async.js';
import type { Clock } from '../util/clock.js';
import { abortedError, RabbitError } from '../util/errors.js';
import { timeLeft } from './call-deadline.js';

/**
 * Combines the timeouts and signals of a transaction's messages: the commit gets the shortest remaining timeout, and
 * any signal aborts it. A staged message's timeout is paused until the transaction callback has returned.
 */
export class TransactionDeadline {
  /** Used instead of `AbortSignal.any`, which on Node 20 leaks memory on each call with a long-lived signal. */
  private combined: AbortController | undefined;
  private readonly listening = new Map<AbortSignal, () => void>();
  private timeout = Infinity;
  /** The part of the timeout that was used up when the transaction callback returned. */
  private spent = 0;
  private workEndedAt: number | undefined;
  private fail: ((error: RabbitError) => void) | undefined;
  private cancelTimer: () => void = ignore;
  private isClosed = false;

  constructor(private readonly clock: Clock) {}

  add(limits: CallLimits): void {
    if (this.isClosed) return;
    const { timeout, spent = 0, signal } = limits;
    if (signal) this.listenTo(signal);
    if (timeLeft(limits) >= timeLeft(this.current())) return;
    this.timeout = timeout;
    this.spent = spent - this.sinceWorkEnded();
    this.watch();
  }

  /** Waits for messages still in their schema or middleware, and resolves to the commit's timeout and signal. */
  async waitForStaging(staging: Promise<unknown>): Promise<CallLimits> {
    this.workEndedAt = this.clock.monotonic();
    await new Promise((resolve, reject) => {
      this.fail = reject;
      staging.then(resolve, reject);
      this.watch();
    });
    this.cancelTimer();
    const limits = this.current();
    if (timeLeft(limits) === 0) throw this.timeoutError();
    return limits;
  }

  close(): void {
    this.isClosed = true;
    this.cancelTimer();
    for (const stop of this.listening.values()) stop();
  }

  private listenTo(signal: AbortSignal): void {
    if (this.listening.has(signal)) return;
    const any = (this.combined ??= new AbortController());
    const abort = (): void => {
      any.abort(signal.reason);
      this.watch();
    };
    this.listening.set(signal, onAbort(signal, abort));
    if (signal.aborted) abort();
  }

  private watch(): void {
    const { fail } = this;
    if (!fail) return;
    this.cancelTimer();
    if (this.combined?.signal.aborted) fail(abortedError(this.combined.signal, false));
    else if (this.timeout < Infinity)
      this.cancelTimer = this.clock.after(timeLeft(this.current()), () => fail(this.timeoutError()));
  }

  private current(): CallLimits {
    return {
      timeout: this.timeout,
      spent: this.spent + this.sinceWorkEnded(),
      signal: this.combined?.signal,
    };
  }

  private sinceWorkEnded(): number {
    return this.workEndedAt === undefined ? 0 : Math.floor(this.clock.monotonic() - this.workEndedAt);
  }

  private timeoutError(): RabbitError {
    return new RabbitError(
      'NOT_SENT',
      `The transaction was not sent: the schemas and middleware of its messages did not finish within ${this.timeout} ms.`,
    );
  }
}
