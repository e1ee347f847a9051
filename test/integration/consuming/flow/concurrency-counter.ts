/** Counts the concurrent calls, and remembers the maximum. */
export function overlap() {
  const calls = { now: 0, most: 0, during };
  async function during<T>(work: () => T | Promise<T>) {
    calls.most = Math.max(calls.most, ++calls.now);
    try {
      return await work();
    } finally {
      calls.now--;
    }
  }
  return calls;
}
