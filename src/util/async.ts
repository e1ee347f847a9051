import { setMaxListeners } from 'node:events';
import type { Clock } from './clock.js';

export interface Deferred<T> {
  readonly promise: Promise<T>;
  readonly resolve: (value: T) => void;
  readonly reject: (error: unknown) => void;
}

/** Does the same as `Promise.withResolvers`, which Node 20 lacks. */
export function deferred<T = void>(): Deferred<T> {
  let resolve!: (value: T) => void;
  let reject!: (error: unknown) => void;
  const promise = new Promise<T>((onValue, onError) => {
    resolve = onValue;
    reject = onError;
  });
  return { promise, resolve, reject };
}

export function ignore(): void {}

/** Creates an AbortController whose signal can have any number of listeners without Node's leak warning. */
export function sharedAbortController(): AbortController {
  const controller = new AbortController();
  setMaxListeners(0, controller.signal);
  return controller;
}

const abortListeners = new WeakMap<AbortSignal, Set<() => void>>();

/**
 * Adds an abort listener, and returns a function that removes it. Each signal gets only one real listener, because a
 * whole batch may share a signal, and Node warns at the eleventh listener and scans them all to add one.
 */
export function onAbort(signal: AbortSignal | undefined, listener: () => void): () => void {
  if (!signal) return ignore;
  const listeners = abortListeners.get(signal) ?? new Set();
  if (!abortListeners.has(signal)) {
    abortListeners.set(signal, listeners);
    signal.addEventListener('abort', callAll.bind(undefined, listeners), { once: true });
  }
  listeners.add(listener);
  return (): void => void listeners.delete(listener);
}

function callAll(listeners: Iterable<() => void>): void {
  for (const listener of listeners) listener();
}

/** Settles like `work`, or rejects with the signal's reason if the signal aborts first. */
export function unlessAborted<T>(work: Promise<T>, signal: AbortSignal): Promise<T> {
  const { promise, resolve, reject } = deferred<T>();
  const abort = (): void => reject(signal.reason);
  if (signal.aborted) abort();
  else signal.addEventListener('abort', abort, { once: true });
  void work.then(resolve, reject).finally(() => signal.removeEventListener('abort', abort));
  return promise;
}

/** Resolves after `delay` ms, or as soon as the signal aborts. Never rejects. */
export async function sleep(clock: Clock, delay: number, signal?: AbortSignal): Promise<void> {
  const { promise, resolve } = deferred();
  const cancel = clock.after(delay, resolve);
  await (signal ? unlessAborted(promise, signal).catch(cancel) : promise);
}

/** Like `sleep`, but checks the clock and sleeps again, because Node's timers can fire up to a millisecond early. */
export async function sleepAtLeast(clock: Clock, delay: number, signal: AbortSignal): Promise<void> {
  const dueAt = clock.monotonic() + delay;
  for (let left = delay; left > 0 && !signal.aborted; left = dueAt - clock.monotonic())
    await sleep(clock, left, signal);
}

/** Exponential backoff with jitter: at most 100 ms after the first failure, doubling with each failure up to 2 s. */
export function backoff(failures: number): number {
  return Math.min(100 * 2 ** Math.max(failures - 1, 0), 2000) * (0.5 + Math.random() / 2);
}
