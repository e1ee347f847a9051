import type { CallLimits } from '../transport/transport.js';
import { deferred, ignore } from '../util/async.js';
import type { Clock } from '../util/clock.js';
import { onDeadline } from '../util/deadline.js';
import { abortedError } from '../util/errors.js';

/** Describes the errors to throw when a call times out or is aborted during one of its steps. */
export interface StepFailure {
  readonly timeoutError: () => Error;
  /** Whether the message was already written to the broker, which the `ABORTED` error tells the caller. */
  readonly written: boolean;
}

export function timeLeft({ timeout, spent = 0 }: CallLimits): number {
  return Math.max(timeout - spent, 0);
}

/** Waits for `step`, but rejects if the call's timeout passes or its abort signal fires first. */
export function withinLimits<T>(
  step: Promise<T>,
  limits: CallLimits,
  clock: Clock,
  { timeoutError, written }: StepFailure,
): Promise<T> {
  const { signal } = limits;
  const { promise, resolve, reject } = deferred<T>();
  const fail = (cause: 'timeout' | 'signal'): void =>
    reject(cause === 'timeout' ? timeoutError() : abortedError(signal, written));
  const cancel = signal?.aborted ? ignore : onDeadline(clock, timeLeft(limits), signal, fail);
  if (signal?.aborted) fail('signal');
  step.then(cancel, cancel);
  step.then(resolve, reject);
  return promise;
}
