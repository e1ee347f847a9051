import { isObservable, type Observable } from 'rxjs';
import { deferred, unlessAborted } from '../../util/async.js';

/** An Observable or async iterable that a handler returns, which produces values after the handler has returned. */
export type IterableResult = Observable<unknown> | AsyncIterable<unknown>;

export function isIterableResult(value: unknown): value is IterableResult {
  return (
    typeof value === 'object' && value !== null && (isObservable(value) || Symbol.asyncIterator in value)
  );
}

/**
 * Calls `take` with each value, and resolves when the source and all calls have finished. An async iterable waits for
 * `take`; an Observable cannot. Rejects at the first error, or when the signal aborts.
 */
export async function forEachValue(
  sequence: IterableResult,
  take: (value: unknown) => Promise<void> | void,
  signal: AbortSignal,
): Promise<void> {
  if (!isObservable(sequence)) {
    for await (const value of sequence) {
      signal.throwIfAborted();
      await take(value);
    }
    return;
  }

  const { promise, resolve, reject } = deferred();
  let unfinished = 1;
  const finishOne = (): void => {
    if (--unfinished === 0) resolve();
  };
  const takeOne = async (value: unknown): Promise<void> => {
    unfinished += 1;
    await take(value);
  };
  const subscription = sequence.subscribe({
    next: (value) => void takeOne(value).then(finishOne, reject),
    error: reject,
    complete: finishOne,
  });
  await unlessAborted(promise, signal).finally(() => subscription.unsubscribe());
}
