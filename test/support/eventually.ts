import { vi } from 'vitest';

/** Runs `check` until it stops throwing, and returns its result. On timeout, throws the last error. */
export function eventually<T>(check: () => T | Promise<T>, timeout = 20_000) {
  return vi.waitFor(check, { timeout, interval: 25 });
}
