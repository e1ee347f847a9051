import { onAbort, sharedAbortController, unlessAborted } from './async.js';
import type { Clock } from './clock.js';

/** Remembers when a long operation last made progress, so that its deadline can be extended. */
export class ProgressTracker {
  lastAt: number = -Infinity;

  constructor(private readonly clock: Clock) {}

  readonly record = (): void => {
    this.lastAt = this.clock.monotonic();
  };
}

/**
 * Calls `onExpired` once: after `timeout` ms or when `signal` aborts, whichever comes first. The returned function
 * cancels both. A signal that has already aborted is not noticed, so check it first.
 */
export function onDeadline(
  clock: Clock,
  timeout: number,
  signal: AbortSignal | undefined,
  onExpired: (cause: 'timeout' | 'signal') => void,
): () => void {
  const cancel = (): void => {
    cancelTimer();
    stopListening();
  };
  const expire = (cause: 'timeout' | 'signal'): void => {
    cancel();
    onExpired(cause);
  };
  const cancelTimer = clock.after(timeout, () => expire('timeout'));
  const stopListening = onAbort(signal, () => expire('signal'));
  return cancel;
}

/** Runs `work` with a signal that aborts after `timeout` ms without progress, and waits for `work` to end. */
export async function withDeadlineSignal<T>(
  clock: Clock,
  timeout: number,
  work: (signal: AbortSignal) => Promise<T>,
  { timeoutError, progress }: { timeoutError?: () => Error; progress?: ProgressTracker } = {},
): Promise<T> {
  const deadline = sharedAbortController();
  const expire = (): void => {
    const left = progress ? progress.lastAt + timeout - clock.monotonic() : 0;
    if (left > 0) cancel = clock.after(left, expire);
    else deadline.abort(timeoutError?.());
  };
  let cancel = clock.after(timeout, expire);
  try {
    return await work(deadline.signal);
  } finally {
    cancel();
  }
}

/** Like `withDeadlineSignal`, but rejects with `timeoutError()` at the deadline, even if `work` ignores its signal. */
export function withDeadline<T>(
  clock: Clock,
  timeout: number,
  timeoutError: () => Error,
  work: (signal: AbortSignal) => Promise<T>,
  progress?: ProgressTracker,
): Promise<T> {
  const race = (signal: AbortSignal): Promise<T> => unlessAborted(work(signal), signal);
  return withDeadlineSignal(clock, timeout, race, { timeoutError, progress });
}
