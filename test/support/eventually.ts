import { vi } from 'vitest';

/** Runs `check` until it stops throwing, and gives its result. At the timeout its last error is thrown. */
export function eventually<T>(check: () => T | Promise<T>, timeout = 20_000) {
  return vi.waitFor(check, { timeout, interval: 25 });
}
