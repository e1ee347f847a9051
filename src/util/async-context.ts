import { AsyncResource } from 'node:async_hooks';

/** Created when the package is loaded, which is before the app can have entered any AsyncLocalStorage. */
const clean = new AsyncResource('nestjs-warren');

/** Runs `work` so that a store it sets with `AsyncLocalStorage.enterWith` is not seen by the code that runs next. */
export function inOwnAsyncContext<T>(work: () => T): T {
  return new AsyncResource('nestjs-warren').runInAsyncScope(work);
}

/** Like `inOwnAsyncContext`, and `work` also starts without the AsyncLocalStorage stores of its caller. */
export function inCleanAsyncContext<T>(work: () => T): T {
  return clean.runInAsyncScope(inOwnAsyncContext, undefined, work) as T;
}
