import { isObservable, type Observable } from 'rxjs';
import { deferred, unlessAborted } from '../../util/async.js';

/** A handler's result that goes on after the handler has returned. */
export type IterableResult = Observable<unknown> | AsyncIterable<unknown>;

export function isIterableResult(value: unknown): value is IterableResult {
  return (
    typeof value === 'object' && value !== null && (isObservable(value) || Symbol.asyncIterator in value)
  );
}

/**
 * Resolves when the sequence has ended and `take` has finished with every value. An iterable waits for `take`;
 * an Observable cannot. The first error, or the signal, ends it.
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
